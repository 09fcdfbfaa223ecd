#include "codec/fixed/row_code.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "codec/fixed/bit_string.hpp"
#include "support/checks.hpp"

namespace featpress::fixed {
namespace {

/// A long code is searched in pieces, each of which looks this far into the next.
constexpr std::size_t kLookaheadSteps = 48;
/// A typical error in the search's integers: its cost is about 15, and 45 times it still fits.
constexpr double kTypicalError = 700;
/// A row with this many times the expected error has probably been clipped.
constexpr double kClippingErrorRatio = 2.5;
/// Deviations further below the largest would lose their squares to underflow.
constexpr double kMinRelativeDeviation = 1e-7, kMinDeviation = 1e-9, kMaxDeviation = 1e9;

}  // namespace

std::uint16_t encode_scale(double scale) {
  if (!(scale >= std::numeric_limits<float>::min())) return 0;
  const auto bits = std::bit_cast<std::uint32_t>(
      static_cast<float>(std::min<double>(scale, decode_scale(kMaxScaleCode))));
  return static_cast<std::uint16_t>((bits + (1U << (kernels::kNormShift - 1))) >>
                                    kernels::kNormShift);
}

std::size_t count_code_bits(std::size_t bytes_per_vector) {
  require(bytes_per_vector > kScaleBytes && bytes_per_vector <= kMaxCodeBytes,
          "bytes_per_vector must be from ", kScaleBytes + 1, " to ", kMaxCodeBytes, ", got ",
          bytes_per_vector);
  return 8 * (bytes_per_vector - kScaleBytes);
}

Workspace::Workspace(std::size_t byte_count, std::size_t dimension)
    : code_(byte_count + 2 * kernels::kCodeMargin, 0),
      indices_(pad_length(dimension)),
      values_(pad_length(dimension), 0.0F) {}

RowCode::RowCode(std::vector<BitGroup> groups, std::span<const float> deviations, int window_bits)
    : groups_(std::move(groups)), window_bits_(window_bits) {
  for (const BitGroup& group : groups_) {
    coefficient_count_ += group.count;
    head_bit_count_ += std::size_t{group.count} * group.head_bits;
    bit_count_ += std::size_t{group.count} * group.get_depth();
  }
  deviations_.assign(pad_length(coefficient_count_), 0.0F);
  std::copy_n(deviations.begin(), coefficient_count_, deviations_.begin());

  std::uint32_t first = 0, head_offset = 0;
  auto tail_offset = static_cast<std::uint32_t>(head_bit_count_);
  double energy = 0, error = 0;
  for (const BitGroup& group : groups_) {
    tables_.push_back(&get_table(window_bits, group.head_bits, group.tail_bits));
    runs_.push_back({first, group.count, group.head_bits, group.tail_bits, head_offset, tail_offset,
                     tables_.back()->value_offset});
    for (const double deviation : deviations.subspan(first, group.count)) {
      energy += deviation * deviation;
      error += deviation * deviation * get_error(group, window_bits);
    }
    first += group.count;
    head_offset += group.count * group.head_bits;
    tail_offset += group.count * group.tail_bits;
  }
  extra_offset_ = tail_offset;
  energy_ = static_cast<float>(energy);
  relative_error_ = error / energy;
  cost_unit_ = static_cast<float>(kTypicalError /
                                  std::sqrt(error / static_cast<double>(coefficient_count_)));
}

RowCode RowCode::fit(std::span<const double> variances, std::size_t bit_count,
                     std::size_t head_bit_count) {
  std::vector<double> descending = make_descending(variances);
  const double floor = std::max(descending[0] * kMinRelativeDeviation * kMinRelativeDeviation,
                                4 * kMinDeviation * kMinDeviation);
  std::vector<float> deviations;
  for (double& variance : descending) {
    variance = std::clamp(variance, floor, kMaxDeviation * kMaxDeviation / 4);
    deviations.push_back(static_cast<float>(std::sqrt(variance)));
  }
  return {allocate_bits(descending, bit_count, head_bit_count), deviations, kernels::kShortWindow};
}

RowCode RowCode::make_uniform(std::size_t dimension, std::size_t bit_count,
                              std::size_t head_bit_count, int window_bits) {
  return {allocate_equal_bits(dimension, bit_count, head_bit_count),
          std::vector<float>(dimension, 1), window_bits};
}

void RowCode::write(ByteWriter& writer) const {
  writer.put_varint(groups_.size());
  for (const BitGroup& group : groups_) {
    writer.put_varint(group.count);
    for (const std::uint8_t bits : {group.head_bits, group.tail_bits, group.extra_bits})
      writer.put(bits);
  }
  writer.put_array(deviations_.data(), coefficient_count_);
}

RowCode RowCode::read(ByteReader& reader, std::size_t dimension, std::size_t bit_count) {
  std::vector<BitGroup> groups;
  std::size_t coefficient_count = 0;
  for (std::uint64_t remaining = reader.get_varint(); remaining > 0; --remaining) {
    const std::uint64_t count = reader.get_varint();
    const auto bits = reader.take(3);
    const BitGroup group{static_cast<std::uint32_t>(count), bits[0], bits[1], bits[2]};
    require_format(
        count > 0 && count <= dimension - coefficient_count && group.head_bits <= kMaxHeadBits &&
            group.tail_bits <= kMaxTailBits && group.get_depth() > 0 &&
            group.get_depth() <= kMaxDepth && count * group.get_depth() <= bit_count &&
            (group.extra_bits == 0 || (group.head_bits == kMaxHeadBits && group.tail_bits == 0)) &&
            (groups.empty() || group.head_bits <= groups.back().head_bits),
        "the model is corrupt: bit group ", groups.size(), " is invalid");
    coefficient_count += count;
    bit_count -= count * group.get_depth();
    groups.push_back(group);
  }
  const auto deviations = reader.get_array<float>(coefficient_count);
  require_format(!groups.empty() && std::ranges::all_of(deviations,
                                                        [](float deviation) {
                                                          return deviation >= kMinDeviation &&
                                                                 deviation <= kMaxDeviation;
                                                        }),
                 "the model is corrupt: a code has no coefficients or an invalid deviation");
  return {std::move(groups), deviations, kernels::kShortWindow};
}

std::size_t RowCode::count_bytes() const {
  return sizeof(RowCode) + deviations_.size() * sizeof(float) +
         groups_.size() * (sizeof(BitGroup) + sizeof(kernels::CodeRun) + sizeof(void*));
}

float RowCode::estimate_gain(const float* coefficients, Workspace& workspace) const {
  // A mismatch costs a coefficient in proportion to its bits.
  float* const weighted = workspace.get_values();
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    const float weight =
        std::sqrt(static_cast<float>(groups_[i].get_depth()) / static_cast<float>(bit_count_));
    for (std::size_t j = runs_[i].first; j < runs_[i].first + runs_[i].count; ++j)
      weighted[j] = weight * coefficients[j] / deviations_[j];
  }
  std::fill_n(weighted + coefficient_count_, 16, 0.0F);
  return std::sqrt(compute_products(weighted, weighted, coefficient_count_).squared_norm);
}

kernels::VectorProducts RowCode::encode(const float* coefficients, float gain,
                                        Workspace& workspace) const {
  const auto encode_at = [&](float trial_gain) {
    encode_once(coefficients, trial_gain, workspace);
    decode(workspace);
    return compute_products(coefficients, workspace.get_values(), coefficient_count_);
  };
  const auto get_explained = [](kernels::VectorProducts products) {
    return static_cast<double>(products.dot) * products.dot / products.squared_norm;
  };
  float* const coded = workspace.get_values();
  std::fill_n(std::copy_n(coefficients, coefficient_count_, coded), 16, 0.0F);
  const double energy = compute_products(coded, coded, coefficient_count_).squared_norm;
  // The constant is the rounding error of the float sums.
  const double acceptable =
      energy * (1 - std::min(kClippingErrorRatio * relative_error_ + 1e-6, 0.5));

  kernels::VectorProducts best = encode_at(gain);
  while (get_explained(best) < acceptable) {
    const kernels::VectorProducts trial = encode_at(2 * gain);
    if (!(get_explained(trial) > get_explained(best))) return encode_at(gain);
    best = trial;
    gain *= 2;
  }
  return best;
}

/// Finds each coefficient's cell, and lists the steps of those with tail bits.
std::size_t RowCode::prepare_steps(Workspace& workspace) const {
  kernels::TrellisStep* step = workspace.steps_.data();
  const float* const normalized = workspace.normalized_.data();
  std::uint32_t* const cells = workspace.cells_.data();
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    const std::size_t first = runs_[i].first, end = first + runs_[i].count;
    const auto edges = get_cell_edges(groups_[i].head_bits);
    std::fill(cells + first, cells + end, 0);
    for (const float edge : edges.subspan(1, edges.size() - 2)) {
      for (std::size_t j = first; j < end; ++j) cells[j] += normalized[j] >= edge ? 1 : 0;
    }
    const int tail_bits = groups_[i].tail_bits;
    const Table::Cell* const table = tables_[i]->cells.data();
    for (std::size_t j = first; j < end && tail_bits > 0; ++j) {
      const Table::Cell& cell = table[cells[j]];
      const float weight = std::min(std::abs(cell.width) * deviations_[j] * cost_unit_, 32767.0F);
      const float target =
          std::max(std::min((normalized[j] - cell.center) * cell.inverse_width, 1.0F), -1.0F);
      *step++ = {cell.shape, static_cast<std::int16_t>(target * weight),
                 static_cast<std::int16_t>(weight), tail_bits};
    }
  }
  return static_cast<std::size_t>(step - workspace.steps_.data());
}

void RowCode::encode_once(const float* coefficients, float gain, Workspace& workspace) const {
  if (workspace.cells_.size() < coefficient_count_) {
    workspace.cells_.resize(coefficient_count_);
    workspace.normalized_.resize(coefficient_count_);
    workspace.steps_.resize(coefficient_count_);
  }
  const std::size_t max_steps = std::min(coefficient_count_, kernels::kMaxTrellisSteps);
  workspace.windows_.resize(max_steps);
  workspace.history_.resize(max_steps << (window_bits_ - 1));

  float* const normalized = workspace.normalized_.data();
  gain = std::max(gain, 1e-20F);
  for (std::size_t j = 0; j < coefficient_count_; ++j)
    normalized[j] = coefficients[j] / (gain * deviations_[j]);
  const std::size_t step_count = prepare_steps(workspace);

  BitAppender bits(workspace.get_code());
  const std::uint32_t* const cells = workspace.cells_.data();
  for (const kernels::CodeRun run : runs_) {
    for (std::size_t j = run.first; j < run.first + run.count && run.head_bits > 0; ++j)
      bits.append(cells[j], static_cast<int>(run.head_bits));
  }
  std::uint16_t* const windows = workspace.windows_.data();
  for (std::size_t first = 0; first < step_count;) {
    const kernels::TrellisStep* const steps = &workspace.steps_[first];
    const std::size_t count = std::min(step_count - first, max_steps);
    const std::size_t kept = first + count == step_count ? count : count - kLookaheadSteps;
    kernels::active<kernels::FixedCodeKernels>().search(
        steps, count, window_bits_, bits.get_recent_bits(), workspace.history_.data(), windows);
    for (std::size_t j = 0; j < kept; ++j)
      bits.append(windows[j] & ((1U << steps[j].tail_bits) - 1), steps[j].tail_bits);
    first += kept;
  }
  const auto edges = get_cell_edges(kMaxHeadBits);
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    const int extra_bits = groups_[i].extra_bits;
    const auto level_count = static_cast<float>(1 << extra_bits);
    for (std::size_t j = runs_[i].first; j < runs_[i].first + runs_[i].count && extra_bits > 0;
         ++j) {
      const float low = edges[cells[j]], high = edges[cells[j] + 1];
      const float level = (normalized[j] - low) / (high - low) * level_count;
      bits.append(static_cast<std::uint32_t>(std::clamp(level, 0.0F, level_count - 1)), extra_bits);
    }
  }
}

void RowCode::decode(Workspace& workspace) const {
  const std::uint8_t* const code = workspace.get_code();
  float* const values = workspace.get_values();
  kernels::active<kernels::FixedCodeKernels>().decode(runs_.data(), runs_.size(), window_bits_,
                                                      get_table_values(), code, deviations_.data(),
                                                      workspace.indices_.data(), values);
  std::fill_n(values + coefficient_count_, 16, 0.0F);

  std::size_t offset = extra_offset_;
  for (std::size_t i = 0; offset < bit_count_; ++i) {
    const auto edges = get_cell_edges(kMaxHeadBits);
    const int extra_bits = groups_[i].extra_bits;
    for (std::size_t j = 0; j < runs_[i].count && extra_bits > 0; ++j, offset += extra_bits) {
      const std::uint32_t cell =
          read_bits(code, runs_[i].head_offset + j * kMaxHeadBits, kMaxHeadBits);
      const float fraction = (static_cast<float>(read_bits(code, offset, extra_bits)) + 0.5F) /
                             static_cast<float>(1 << extra_bits);
      values[runs_[i].first + j] = deviations_[runs_[i].first + j] *
                                   (edges[cell] + fraction * (edges[cell + 1] - edges[cell]));
    }
  }
}

}  // namespace featpress::fixed
