// The quantizer prefers the symbols that the tables make cheap, and the tables follow its choices,
// so the two alternate until they converge.
#include "codec/entropy/calibration.hpp"

#include <cmath>
#include <deque>
#include <numeric>

#include "codec/entropy/segment_encoder.hpp"
#include "linalg/decompositions.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress::codec {
namespace {

using kernels::kKnots;
using kernels::kMaxLanes;
using kernels::kSlots;

constexpr int kRounds = 6;
constexpr double kCoarsestBitsPerDimension = 0.25;
/// The weights of the priors, in observations.
constexpr double kPriorSymbols = 300, kPriorModes = 20, kPriorCentroids = 20;

struct SymbolCounts {
  std::array<double, SymbolTable::kMagnitudes + 1> counts{};  ///< The last is of all larger.
  std::array<double, SymbolTable::kCentroids> offsets{}, members{};
};
using Counts = std::array<SymbolCounts, kSymbolTables>;

/// Student's t, with the coefficient's variance less that of the quantization error.
SymbolCounts make_prior_counts(std::size_t table) {
  constexpr double kDegreesOfFreedom = 12;
  const bool odd = table % 2;
  const double variance =
      4 * mixture::level_to_variance(kUnitLevel + static_cast<int>(table / 2) - Step::kTableLevel);
  const double squared_scale = std::max(variance - 0.25, 0.3 * variance) * (kDegreesOfFreedom - 2);
  SymbolCounts prior;
  for (std::size_t magnitude = 0; magnitude < prior.counts.size(); ++magnitude) {
    const double multiple = magnitude ? static_cast<double>(2 * magnitude - odd) : 0;
    // The odd quantizer's three middle points share the interval of two.
    prior.counts[magnitude] =
        (magnitude ? 2 : 1) * (odd && magnitude < 2 ? 0.7 : 1) *
        std::pow(1 + multiple * multiple / squared_scale, -(kDegreesOfFreedom + 1) / 2);
  }
  const double scale =
      kPriorSymbols / std::accumulate(prior.counts.begin(), prior.counts.end(), 0.0);
  for (double& count : prior.counts) count *= scale;
  prior.members.fill(kPriorCentroids);
  return prior;
}

void count_symbols(const kernels::LaneGroup& group, float scale, Counts& counts) {
  for (std::size_t k = 0; k < group.depth; ++k) {
    for (std::size_t at = k * kMaxLanes; at < k * kMaxLanes + group.lanes; ++at) {
      const std::int32_t level = group.contexts[at], odd = group.indices[at] & 1;
      if (level < 0 || level >= kernels::kTableLevels) continue;
      SymbolCounts& table = counts[2 * level + odd];
      const auto magnitude = static_cast<std::size_t>(std::abs(group.indices[at] >> 1));
      ++table.counts[std::min(magnitude, SymbolTable::kMagnitudes)];
      if (magnitude == 0) continue;
      const std::size_t centroid = std::min(magnitude, SymbolTable::kCentroids) - 1;
      table.offsets[centroid] +=
          std::abs(group.values[at]) * scale - static_cast<double>(2 * magnitude - odd);
      ++table.members[centroid];
    }
  }
}

SymbolTable make_symbol_table(std::size_t index, std::span<const Counts> observed, Goal goal) {
  SymbolCounts sum = make_prior_counts(index);
  for (const Counts& band : observed) {
    const auto add = [](auto& to, const auto& from) {
      std::ranges::transform(to, from, to.begin(), std::plus{});
    };
    add(sum.counts, band[index].counts);
    add(sum.offsets, band[index].offsets);
    add(sum.members, band[index].members);
  }
  double remaining = std::accumulate(sum.counts.begin(), sum.counts.end(), 0.0);
  const double scale = kSlots / remaining;
  SymbolTable table{{0}};
  int used_slots = 0;
  remaining -= sum.counts[0];
  // A slot for a rarer magnitude would cost the others more than its escapes cost.
  for (std::size_t magnitude = 1; magnitude < SymbolTable::kMagnitudes &&
                                  (magnitude < 2 || sum.counts[magnitude] * scale > 0.3);
       ++magnitude) {
    table.frequencies.push_back(
        static_cast<std::uint16_t>(std::max(1L, std::lround(sum.counts[magnitude] * scale / 2))));
    used_slots += 2 * table.frequencies.back();
    remaining -= sum.counts[magnitude];
  }
  used_slots += static_cast<int>(std::max(1L, std::lround(remaining * scale)));
  for (; used_slots > kSlots - 16; used_slots -= 2) {
    auto& largest = *std::ranges::max_element(table.frequencies);
    if (largest == 1) break;
    --largest;
  }
  table.frequencies[0] = static_cast<std::uint16_t>(std::max(kSlots - used_slots, 1));
  // Centroids pull rows together, and so let more false matches pass a ratio test. This is how far
  // beyond its centroid a coefficient decodes, in half steps.
  const double overshoot = goal == Goal::precise_matches ? 0.5 : 0;
  for (std::size_t i = 0; i < SymbolTable::kCentroids; ++i) {
    table.centroids[i] = static_cast<std::int8_t>(
        std::clamp(std::lround(8 * (sum.offsets[i] / sum.members[i] + overshoot)), -8L, 7L));
  }
  return table;
}

std::vector<std::uint16_t> compute_mode_frequencies(std::span<const std::uint8_t> modes) {
  std::array<double, kModes> weights{};
  for (std::size_t s = 0; s < kernels::kScales; ++s)
    weights[s] = kPriorModes * std::exp2(-1 - std::abs(kScaleLevels[s]) * 0.75);
  for (const std::uint8_t mode : modes) ++weights[mode];
  return mixture::normalize_frequencies(weights);
}

/// Least squares from the hinges of decoded values to their errors.
std::array<std::int8_t, kKnots> fit_curve(const EntropyModel& model, const CodingTables& tables,
                                          const Rows& rows, const CodedSegment& coded) {
  if (!(coded.header.flags & SegmentHeader::kNonnegative)) return {};
  const auto row_indices = sample_stratified(rows.size(), (1 << 18) / rows.n_features(), 0);
  Buffer<float> decoded(row_indices.size() * rows.n_features());
  std::vector<float*> out(rows.size());
  for (std::size_t i = 0; i < row_indices.size(); ++i)
    out[row_indices[i]] = &decoded[i * rows.n_features()];
  const auto unclipped = static_cast<std::uint8_t>(coded.header.flags & SegmentHeader::kClustered);
  decode_segment(model, tables, {coded.header.step, unclipped}, coded.payload, out);

  const double per_step = 1 / coded.header.step.size();
  std::array<double, kKnots * kKnots> gram{};
  std::array<double, kKnots> moments{}, hinges, values, weights{};
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t j = 0; out[row] && j < rows.n_features(); ++j) {
      const double value = out[row][j] * per_step, error = rows.at(row, j) * per_step - value;
      for (std::size_t a = 0; a < kKnots; ++a) hinges[a] = std::max(kKnotSteps[a] - value, 0.0);
      for (std::size_t a = 0; a < kKnots; ++a) {
        moments[a] += hinges[a] * error;
        for (std::size_t b = 0; b < kKnots; ++b) gram[a * kKnots + b] += hinges[a] * hinges[b];
      }
    }
  }
  constexpr double kRidge = 2;
  std::array<float, kKnots * kKnots> vectors;
  symmetric_eigen({gram.data(), kKnots, kKnots}, values, {vectors.data(), kKnots, kKnots});
  for (std::size_t e = 0; e < kKnots; ++e) {
    const double amount =
        std::inner_product(moments.begin(), moments.end(), &vectors[e * kKnots], 0.0) /
        (values[e] + kRidge);
    for (std::size_t a = 0; a < kKnots; ++a) weights[a] += amount * vectors[e * kKnots + a];
  }
  // Each hinge compensates for the rounding of the wider ones, which would otherwise accumulate.
  std::array<std::int8_t, kKnots> curve;
  double rounding_error = 0;
  for (std::size_t a = kKnots; a-- > 0;) {
    rounding_error += weights[a] / kCurveUnit;
    rounding_error -= curve[a] =
        static_cast<std::int8_t>(std::lround(std::clamp(rounding_error, -127.0, 127.0)));
  }
  return curve;
}

}  // namespace

Statistics calibrate(const EntropyModel& model, const Rows& rows, Goal goal, unsigned threads) {
  Statistics statistics;
  const double bits =
      std::max(kCoarsestBitsPerDimension * static_cast<double>(rows.n_features()), 4.0);
  // Rows that hardly vary would otherwise lead to steps too fine for float32.
  const Step finest = Step::from_index((model.mixture().exponent() - 10) * Step::kPerOctave);
  statistics.first_band = std::max(model.predict_step(bits), finest);
  std::deque<SegmentEncoder> encoders;
  for (Band& band : statistics.bands) {
    band.mode_frequencies = compute_mode_frequencies({});
    encoders.emplace_back(model, rows, model.root_step());
  }
  std::vector<Counts> counts(kBands);

  for (int round = 0; round <= kRounds; ++round) {
    for (std::size_t table = 0; table < kSymbolTables; ++table)
      statistics.symbols[table] = make_symbol_table(table, counts, goal);
    const CodingTables tables(statistics);
    parallel_for(kBands, 1, threads, [&](std::size_t b, std::size_t) {
      const Step step =
          Step::from_index(statistics.first_band.index - static_cast<int>(b) * Step::kPerOctave);
      if (round == kRounds) {
        statistics.bands[b].curve =
            fit_curve(model, tables, rows, encoders[b].encode(tables, step));
        return;
      }
      counts[b] = {};
      encoders[b].encode(tables, step, [&](const kernels::LaneGroup& group, float scale) {
        count_symbols(group, scale, counts[b]);
      });
      statistics.bands[b].mode_frequencies = compute_mode_frequencies(encoders[b].modes());
    });
  }
  return statistics;
}

}  // namespace featpress::codec
