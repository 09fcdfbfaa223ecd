#include "codec/entropy/segment_encoder.hpp"

#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/trellis.hpp"
#include "support/bytes.hpp"
#include "support/checks.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress::codec {
namespace {

using kernels::kMaxLanes;
using kernels::kScales;

/// The squared error of a value, in half steps.
constexpr float kDistortion = 0.25f;
/// The error that one bit is worth: 1.2 times the Gaussian's slope, 2·ln 2·kDistortion, does best.
constexpr float kBitWeight = 0.42f;
constexpr std::size_t kBlockRows = 96;

struct ModeChoice {
  std::uint8_t mode;
  float cost;
};

/// The best scale, unless the row is so far from its cluster that this would be expensive, or would
/// leave much of its energy uncoded. Energies times `energy_scale` are in squared half steps.
ModeChoice choose_mode(const kernels::ScaleChoice& row, float energy_scale,
                       const kernels::ScaleModels& models, std::size_t n_features) {
  const auto n = static_cast<float>(n_features);
  const float uncoded_count = n - static_cast<float>(models.coded_lengths[row.scale]);
  const auto get_floor_mode = [](float variance) {
    constexpr float kHalfStepLevel = Step::kTableLevel - kLevelsPerOctave;
    const float octaves = std::log2(variance) / 2 + kHalfStepLevel / kLevelsPerOctave;
    return static_cast<std::uint8_t>(
        kScales + std::clamp<long>(std::lround(octaves), 0, kModes - kScales - 1));
  };
  if (row.cost - models.costs[row.scale] > n + 10) {
    const float variance = std::max(row.energy * energy_scale / n, kDistortion);
    const float cost = n / 2 * (std::log(variance / kDistortion) + 1) + 10;
    if (cost < row.cost) return {get_floor_mode(variance), cost};
  }
  const float uncoded_energy = row.uncoded_energy * energy_scale;
  if (uncoded_energy > kDistortion * (1.5f * uncoded_count + 60))
    return {get_floor_mode(uncoded_energy / uncoded_count), row.cost};
  return {static_cast<std::uint8_t>(row.scale), row.cost};
}

kernels::RansCoder make_coder(std::size_t lane_count) {
  kernels::RansCoder coder{};
  coder.lanes = lane_count;
  std::ranges::fill(coder.states, kernels::kMinCoderState);
  return coder;
}

std::vector<std::uint8_t> write_payload(const kernels::RansCoder& coder) {
  ByteWriter writer;
  writer.bytes.reserve(16 + 4 * coder.lanes +
                       static_cast<std::size_t>(2 * coder.word_count + 2 * coder.escape_count));
  writer.put_varint(static_cast<std::uint64_t>(coder.escape_count));
  for (const std::int32_t escape : std::span(coder.escapes, coder.escapes + coder.escape_count))
    writer.put_varint(static_cast<std::uint32_t>(escape << 1 ^ escape >> 31));
  writer.put_array(coder.states, coder.lanes);
  const std::vector<std::uint16_t> words(coder.words, coder.words + coder.word_count);
  writer.put_array(words.data(), words.size());
  return std::move(writer.bytes);
}

std::int32_t* reserve_entries(Buffer<std::int32_t>& buffer, std::ptrdiff_t used,
                              std::size_t added) {
  const std::size_t size = static_cast<std::size_t>(used) + added + kernels::kCoderPadding;
  if (buffer.size() < size) buffer.resize(2 * size);
  return buffer.data();
}

/// Pushes the group's indices. `words` and `escapes` are the coder's storage, and grow as needed.
void push_group(const CodingTables& tables, const kernels::LaneGroup& group,
                kernels::RansCoder& coder, Buffer<std::int32_t>& words,
                Buffer<std::int32_t>& escapes) {
  coder.words = reserve_entries(words, coder.word_count, 2 * group.lanes * group.depth);
  coder.escapes = reserve_entries(escapes, coder.escape_count, group.lanes * group.depth);
  kernels::active<kernels::RansKernels>().encode(tables.rans_tables(), group, coder);
}

/// Pushes the rows' clusters and modes. `coder` must have capacity for two more words per row.
void push_plan(const EntropyModel& model, const CodingTables& tables, SegmentHeader header,
               const SegmentPlan& plan, kernels::RansCoder& coder) {
  const Alphabet& modes = tables.get_modes(header.step);
  for (std::size_t row = plan.modes.size(), lane = row % coder.lanes; row-- > 0;) {
    lane = (lane ? lane : coder.lanes) - 1;
    modes.push(plan.modes[row], lane, coder);
    if (header.flags & SegmentHeader::kClustered)
      model.cluster_id_alphabet().push(plan.clusters[row], lane, coder);
  }
}

}  // namespace

std::vector<std::uint8_t> write_quantized_segment(const EntropyModel& model,
                                                  const CodingTables& tables, SegmentHeader header,
                                                  QuantizedSegment segment) {
  const std::size_t n_features = model.mixture().n_features();
  SegmentPlan& plan = segment.plan;
  plan.sort_by_cluster();
  kernels::RansCoder coder = make_coder(plan.lane_count());
  Buffer<std::int32_t> words, escapes;
  for (std::size_t index = plan.group_count(); index-- > 0;) {
    const std::span rows = plan.get_group_rows(index);
    const kernels::LaneGroup group = plan.make_group(rows, header.step);
    std::fill_n(group.indices, group.depth * kMaxLanes, 0);
    for (std::size_t lane = 0; lane < group.lanes; ++lane) {
      for (std::size_t k = 0; k < group.depth; ++k)
        group.indices[k * kMaxLanes + lane] = segment.indices[rows[lane] * n_features + k];
    }
    push_group(tables, group, coder, words, escapes);
  }
  coder.words = reserve_entries(words, coder.word_count, 2 * plan.modes.size());
  push_plan(model, tables, header, plan, coder);
  return write_payload(coder);
}

SegmentEncoder::SegmentEncoder(const EntropyModel& model, const Rows& rows, Step root_step)
    : model_(model),
      rows_(rows),
      root_step_(root_step),
      plan_(model, rows.size()),
      coefficients_((rows.size() + kMaxLanes) * get_padded_length(rows.n_features())),
      costs_(rows.size()) {
  // Padding, and the rows that the last group reads past the end, must be zero.
  const std::size_t first_zero = rows.n_features() % 16 ? 0 : rows.size() * rows.n_features();
  std::ranges::fill(std::span(coefficients_).subspan(first_zero), 0.0f);
}

MatrixView<float> SegmentEncoder::get_sorted_coefficients(std::size_t first, std::size_t count) {
  const std::size_t stride = get_padded_length(rows_.n_features());
  return {&coefficients_[first * stride], count, rows_.n_features(), stride};
}

void SegmentEncoder::transform_rows(Step step, bool is_clustered) {
  const MixtureModel& mixture = model_.mixture();
  transformed_.reset();
  pilot_.reset();
  if (is_clustered) {
    mixture.select_clusters(rows_, step.get_water_level(mixture.exponent()), plan_.clusters);
  } else {
    std::ranges::fill(plan_.clusters, static_cast<std::uint16_t>(mixture.root_index()));
  }
  plan_.sort_by_cluster();

  const auto scale = static_cast<float>(2 / step.size());
  const std::size_t stride = get_padded_length(rows_.n_features());
  kernels::ValueRange range;
  Buffer<float> block(std::min(kBlockRows, rows_.size()) * stride, 0.0f);
  for (std::size_t first = 0, count = 0; first < rows_.size(); first += count) {
    const std::size_t c = plan_.clusters[plan_.sorted.order[first]];
    count = std::min(kBlockRows, plan_.sorted.starts[c + 1] - first);
    const MatrixView<float> centered{block.data(), count, rows_.n_features(), stride};
    const MatrixView<float> coefficients = get_sorted_coefficients(first, count);
    rows_.center(&plan_.sorted.order[first], mixture.clusters().compander, mixture.get_mean(c),
                 scale, centered, range);
    const std::size_t next =
        plan_.clusters[plan_.sorted.order[std::min(first + count, rows_.size() - 1)]];
    mixture.get_forward(c).apply(centered, coefficients, 1, mixture.get_forward(next), words_);
    mixture.apply_gains(c, coefficients);
  }
  transformed_ = {step,
                  static_cast<std::uint8_t>(is_clustered * SegmentHeader::kClustered |
                                            (range.lowest >= 0) * SegmentHeader::kNonnegative |
                                            (range.highest <= 255) * SegmentHeader::kByteRange)};
}

void SegmentEncoder::reject_row(std::size_t row, Step step) const {
  rows_.require_finite();
  const auto get_distance = [&](std::size_t j) {
    return std::abs(rows_.at(row, j) - model_.mixture().clusters().center[j]);
  };
  std::size_t column = 0;
  for (std::size_t j = 1; j < rows_.n_features(); ++j) {
    if (get_distance(j) > get_distance(column)) column = j;
  }
  fail<OutlierError>(
      "row ", rows_.get_source_index(row), " of X, with ", rows_.at(row, column), " in column ",
      column, ", is more than 2^27 steps of ", step.size(),
      " from the model's rows, too far for float32: remove it, or use a larger step");
}

void SegmentEncoder::choose_modes(const Alphabet& modes, Step step, float scale) {
  const MixtureModel& mixture = model_.mixture();
  const int first_level = step.get_first_level(mixture.exponent());
  const double half_step = std::ldexp(step.size() * scale / 2, -mixture.exponent());
  const double precision_unit = std::clamp(half_step * half_step, 1e-18, 1e18);
  kernels::ScaleModels models{};
  models.max_precision = scale * scale / (2 * kDistortion);
  for (std::size_t s = 0; s < kScales; ++s) {
    models.factors[s] = static_cast<float>(
        precision_unit / mixture::level_to_variance(kUnitLevel + kScaleLevels[s]));
  }
  Buffer<kernels::ScaleChoice> choices(rows_.size());
  for (std::size_t c = 0; c < plan_.sorted.size(); ++c) {
    const std::span members = plan_.sorted[c];
    if (members.empty()) continue;
    models.precisions = mixture.get_precisions(c);
    for (std::size_t s = 0; s < kScales; ++s) {
      const int level = first_level - kScaleLevels[s];
      models.costs[s] = modes.get_nats(s) +
                        kNatsPerLevel * model_.get_level_excess(c, level + Step::kWaterTableLevel);
      models.coded_lengths[s] = model_.get_coded_length(c, level);
    }
    const std::size_t first = plan_.sorted.starts[c];
    kernels::active<kernels::CoefficientKernels>().choose_scales(
        models, get_sorted_coefficients(first, members.size()), choices.data());
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (!(choices[i].energy * scale * scale < 0x1p56f)) reject_row(members[i], step);
      const ModeChoice choice = choose_mode(choices[i], scale * scale, models, rows_.n_features());
      plan_.modes[members[i]] = choice.mode;
      costs_[first + i] = choice.cost;
    }
  }
}

// Returns the factor from the coefficients to halves of `step`.
float SegmentEncoder::prepare(const CodingTables& tables, Step step) {
  poll_interrupt();
  const bool is_clustered = step < root_step_;
  // A finer step would expose the rounding of the 16-bit transform. A coarser one only makes the
  // choice of clusters slightly worse.
  if (!transformed_ || is_clustered != bool(transformed_->flags & SegmentHeader::kClustered) ||
      step.index < transformed_->step.index - Step::kPerOctave / 2 ||
      step.index > transformed_->step.index + 3 * Step::kPerOctave / 2) {
    transform_rows(step, is_clustered);
  }
  const auto scale = static_cast<float>(transformed_.value().step.size() / step.size());
  if (!pilot_ || std::abs(step.index - pilot_->step.index) > Step::kPerOctave / 4) {
    pilot_.reset();
    choose_modes(tables.get_modes(step), step, scale);
  }
  return scale;
}

// Returns the number of coded coefficients.
std::size_t SegmentEncoder::encode_group(const CodingTables& tables,
                                         const kernels::LaneGroup& group,
                                         MatrixView<const float> coefficients, float scale,
                                         kernels::RansCoder& coder) {
  kernels::active<kernels::CoefficientKernels>().transpose(coefficients.columns(0, group.depth),
                                                           group.values, kMaxLanes);
  kernels::active<kernels::TrellisKernels>().quantize(tables.costs(), group, scale, kBitWeight);
  push_group(tables, group, coder, words_, escapes_);
  return std::accumulate(group.coded_lengths, group.coded_lengths + group.lanes, std::size_t{0});
}

CodedSegment SegmentEncoder::encode(const CodingTables& tables, Step step,
                                    const Observer& observer) {
  const float scale = prepare(tables, step);
  CodedSegment coded{{step, transformed_.value().flags}, {}};

  // The decoder pops what was pushed last, so everything is pushed in reverse order.
  kernels::RansCoder coder = make_coder(plan_.lane_count());
  for (std::size_t index = plan_.group_count(); index-- > 0;) {
    const kernels::LaneGroup group = plan_.make_group(plan_.get_group_rows(index), step);
    coded.coefficient_count += encode_group(
        tables, group, get_sorted_coefficients(index * plan_.rows_per_group(), group.lanes), scale,
        coder);
    if (observer) observer(group, scale);
  }
  coder.words = reserve_entries(words_, coder.word_count, 2 * rows_.size());
  push_plan(model_, tables, coded.header, plan_, coder);
  for (const std::size_t mode : plan_.modes)
    coded.unmodeled_bits += (std::max(mode, kScales) - kScales) * rows_.n_features();
  coded.payload = write_payload(coder);
  return coded;
}

// A row's cost predicts its size closely, so a sample that is stratified by cost has little error.
std::vector<std::uint32_t> SegmentEncoder::sample_pilot() const {
  constexpr std::size_t kBinsPerOctave = 32, kBins = 20 * kBinsPerOctave;
  std::vector<std::uint16_t> bins(costs_.size());
  for (std::size_t i = 0; i < bins.size(); ++i) {
    // The exponent and the leading five bits of the mantissa.
    const auto logarithm = std::bit_cast<std::uint32_t>(costs_[i] + 1) >> 18;
    bins[i] = static_cast<std::uint16_t>(std::min(logarithm - 127 * kBinsPerOctave, kBins - 1));
  }
  const Buckets<std::uint32_t> by_cost(bins, kBins);
  const std::size_t count = round_up(std::max<std::size_t>(bins.size() / 24, 160), kMaxLanes);
  std::vector<std::uint32_t> positions;
  for (const std::size_t i : sample_stratified(bins.size(), count, 0))
    positions.push_back(by_cost.order[i]);
  return positions;
}

CodeSize SegmentEncoder::predict_size(const CodingTables& tables, Step step) {
  const float scale = prepare(tables, step);
  if (!pilot_) pilot_ = {step, sample_pilot()};
  const std::span positions = pilot_->positions;
  const std::size_t stride = get_padded_length(rows_.n_features());
  Buffer<float> gathered(kMaxLanes * stride, 0.0f);
  kernels::RansCoder coder = make_coder(kMaxLanes);
  std::size_t coefficient_count = 0;
  double pilot_cost = 0;
  for (std::size_t first = 0; first < positions.size(); first += kMaxLanes) {
    const std::size_t count = std::min(kMaxLanes, positions.size() - first);
    std::uint32_t rows[kMaxLanes];
    for (std::size_t lane = 0; lane < count; ++lane) {
      const std::size_t position = positions[first + lane];
      rows[lane] = plan_.sorted.order[position];
      pilot_cost += costs_[position];
      std::copy_n(&coefficients_[position * stride], stride, &gathered[lane * stride]);
    }
    coefficient_count += encode_group(tables, plan_.make_group({rows, count}, step),
                                      {gathered.data(), count, stride}, scale, coder);
  }
  double pilot_bits = static_cast<double>(16 * coder.word_count + 10 * coder.escape_count);
  for (const std::int32_t state : coder.states)
    pilot_bits += std::log2(static_cast<double>(state) / kernels::kMinCoderState);

  // The side information is exact, and the cost corrects for what the strata leave unbalanced.
  const double factor = static_cast<double>(rows_.size()) / static_cast<double>(positions.size());
  const bool is_clustered = step < root_step_;
  const Alphabet& modes = tables.get_modes(step);
  double nats = 0, total_cost = 0;
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    nats += modes.get_nats(plan_.modes[i]) +
            (is_clustered ? model_.cluster_id_alphabet().get_nats(plan_.clusters[i]) : 0);
    total_cost += costs_[i];
  }
  nats += total_cost - factor * pilot_cost;
  return {(factor * pilot_bits + nats / std::numbers::ln2) / 8,
          factor * static_cast<double>(coefficient_count)};
}

}  // namespace featpress::codec
