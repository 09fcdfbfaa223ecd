#include "codec/lossless/distribution_fit.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/lossless_regression.hpp"

namespace featpress::lossless {

using namespace kernels::lossless;

namespace {

constexpr double kPositionsPerDeviation = 960;
constexpr int kEmIterationCount = 12;

/// The position below which a normal variable lies with `probability`.
int find_normal_position(double probability) {
  int low = -kMaxPosition, high = kMaxPosition;
  while (low < high) {
    const int middle = (low + high) >> 1;
    const double deviations = (middle + 0.5) / kPositionsPerDeviation;
    if (std::erfc(-deviations / std::numbers::sqrt2) / 2 < probability) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// Splits the values of `member` into `bin_count` bins of equal counts.
std::vector<std::int16_t> fit_thresholds(std::span<const ResidualSample> samples,
                                         std::int16_t ResidualSample::* member,
                                         std::size_t bin_count) {
  std::vector<std::int16_t> values(std::min<std::size_t>(samples.size(), 2048));
  for (std::size_t draw = 0; draw < values.size(); ++draw) {
    values[draw] = samples[get_sample_index(draw, samples.size())].*member;
  }
  std::ranges::sort(values);
  std::vector<std::int16_t> thresholds;
  for (std::size_t bin = 1; bin < bin_count; ++bin) {
    const std::int16_t threshold = values[bin * values.size() / bin_count];
    if (threshold > (thresholds.empty() ? values[0] : thresholds.back()))
      thresholds.push_back(threshold);
  }
  return thresholds;
}

/// [value + kMaxPosition]: the number of `thresholds` that are at most the value.
std::vector<std::uint8_t> tabulate_bins(std::span<const std::int16_t> thresholds) {
  std::vector<std::uint8_t> bins;
  std::uint8_t bin = 0;
  for (const int threshold : thresholds)
    bins.resize(static_cast<std::size_t>(threshold + kMaxPosition), bin++);
  bins.resize(2 * kMaxPosition + 1, bin);
  return bins;
}

/// [first][end]: how many symbols cover the cells [first, end).
using RangeCounts = std::array<std::array<std::uint32_t, kKnotCount>, kCellCount>;

void count_range(const ResidualSample& sample, RangeCounts& counts) {
  // A symbol covers the cells whose centers it contains, or else the cell that contains it.
  const int first = (sample.lower + kCellWidth / 2) / kCellWidth;
  const int end = (sample.upper + kCellWidth / 2) / kCellWidth;
  const int cell = std::min((sample.lower + sample.upper) / (2 * kCellWidth), kCellCount - 1);
  const bool is_narrow = first >= end;
  ++counts[is_narrow ? cell : first][is_narrow ? cell + 1 : end];
}

/// Appends the cell masses that maximize the likelihood of `counts`, by expectation maximization.
void append_masses(const RangeCounts& counts, std::vector<std::uint16_t>& masses) {
  // A logistic distribution with the weight of a few symbols is both the prior and the start.
  std::array<double, kCellCount> prior;
  for (int cell = 0; cell < kCellCount; ++cell) {
    const double residual = ((cell + 0.5) * kCellWidth - kResidualOrigin) / kLogisticScale;
    prior[cell] = 0.5 / std::pow(std::cosh(residual / 2), 2);
  }
  std::array<double, kCellCount> weights = prior;
  std::array<double, kKnotCount> sums{};
  for (int iteration = 0; iteration < kEmIterationCount; ++iteration) {
    std::partial_sum(weights.begin(), weights.end(), sums.begin() + 1);
    std::array<double, kKnotCount> changes{};
    for (int first = 0; first < kCellCount; ++first) {
      for (int end = first + 1; end <= kCellCount; ++end) {
        if (counts[first][end] == 0) continue;
        const double share = counts[first][end] / (sums[end] - sums[first]);
        changes[first] += share;
        changes[end] -= share;
      }
    }
    double factor = 0;
    for (int cell = 0; cell < kCellCount; ++cell) {
      factor += changes[cell];
      weights[cell] = prior[cell] + weights[cell] * std::max(factor, 0.0);
    }
  }
  std::partial_sum(weights.begin(), weights.end(), sums.begin() + 1);
  const auto get_knot = [&](int cell) {
    return std::lround(sums[cell] / sums.back() * kTotalMass);
  };
  for (int cell = 0; cell < kCellCount; ++cell) {
    masses.push_back(static_cast<std::uint16_t>(get_knot(cell + 1) - get_knot(cell)));
  }
}

}  // namespace

SymbolBoundaries fit_boundaries(const ByteHistogram& histogram) {
  constexpr double kPriorCount = 0.3;
  std::array<double, 257> sums{};
  for (std::size_t symbol = 0; symbol < 256; ++symbol) {
    sums[symbol + 1] = sums[symbol] + histogram[symbol] + kPriorCount;
  }
  const auto find_position = [&](double count) { return find_normal_position(count / sums[256]); };
  SymbolBoundaries boundaries;
  for (std::size_t symbol = 1; symbol < 256; ++symbol) {
    boundaries[symbol] = static_cast<std::int16_t>(find_position(sums[symbol]));
  }
  // The outer boundaries affect only features. They center the extreme symbols on their medians.
  const auto reflect_boundary = [&](int boundary, double count) {
    return std::clamp(2 * find_position(count) - boundary, -kMaxPosition, kMaxPosition);
  };
  boundaries[0] = static_cast<std::int16_t>(reflect_boundary(boundaries[1], sums[1] / 2));
  boundaries[256] =
      static_cast<std::int16_t>(reflect_boundary(boundaries[255], (sums[255] + sums[256]) / 2));
  return boundaries;
}

ResidualDistributions fit_distributions(std::span<const ResidualSample> samples,
                                        double total_symbol_count) {
  // A context costs about 45 bytes, and all of them together save about 0.4% of the coded size.
  const auto level_bin_count =
      static_cast<std::size_t>(std::clamp(std::sqrt(total_symbol_count / 150'000), 1.0, 4.0));
  const auto mean_bin_count = static_cast<std::size_t>(
      std::clamp(total_symbol_count / 40'000 / static_cast<double>(level_bin_count), 1.0, 12.0));
  ResidualDistributions distributions;
  distributions.mean_thresholds = fit_thresholds(samples, &ResidualSample::mean, mean_bin_count);
  distributions.level_thresholds = fit_thresholds(samples, &ResidualSample::level, level_bin_count);
  const auto mean_bins = tabulate_bins(distributions.mean_thresholds);
  const auto level_bins = tabulate_bins(distributions.level_thresholds);
  std::vector<RangeCounts> counts(distributions.get_context_count());
  for (const ResidualSample& sample : samples) {
    count_range(
        sample,
        counts[mean_bins[sample.mean + kMaxPosition] * (distributions.level_thresholds.size() + 1) +
               level_bins[sample.level + kMaxPosition]]);
  }
  for (const RangeCounts& context_counts : counts)
    append_masses(context_counts, distributions.masses);
  return distributions;
}

}  // namespace featpress::lossless
