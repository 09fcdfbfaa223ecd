#include "linalg/outliers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <string>
#include <utility>

#include "support/checks.hpp"
#include "support/sampling.hpp"

namespace featpress {
namespace {

constexpr std::size_t kMinRows = 16, kProfileRows = 256;
/// The ratios of spread that separate outlier columns from the others.
constexpr double kKeyRatio = 8, kIntegerRatio = 32;
/// The gaps that separate outlier cells from the others, in bins: ratios of 2, 64 and 1,024.
constexpr int kBinsPerOctave = 4;
constexpr int kContinuousGap = kBinsPerOctave, kRepeatedGap = 6 * kBinsPerOctave,
              kUnconditionalGap = 10 * kBinsPerOctave;
constexpr std::size_t kMaxSentinelValues = 8, kMinContinuousValues = 16;

struct ColumnProfile {
  float median;
  double spread;
  bool is_integer, is_key, is_continuous;
};

std::vector<ColumnProfile> compute_profiles(MatrixView<const float> sample) {
  const RowSample<float> subset(sample, kProfileRows, 0);
  const MatrixView<const float> rows = subset.view();
  std::vector<ColumnProfile> profiles(rows.cols);
  std::vector<float> values(rows.rows);
  const std::size_t tail = values.size() / 20;
  for (std::size_t j = 0; j < rows.cols; ++j) {
    for (std::size_t i = 0; i < rows.rows; ++i) values[i] = rows(i, j);
    ColumnProfile& profile = profiles[j];
    const bool is_sorted =
        std::ranges::is_sorted(values) || std::ranges::is_sorted(values, std::greater{});
    profile.is_integer = std::ranges::all_of(values, [](float x) { return x == std::trunc(x); });
    std::ranges::sort(values);
    profile.median = values[values.size() / 2];
    profile.spread = double{values[values.size() - 1 - tail]} - values[tail];
    const std::size_t duplicate_count = values.end() - std::unique(values.begin(), values.end());
    const std::size_t distinct_count = values.size() - duplicate_count;
    // A few counts can be sorted or distinct by chance.
    profile.is_key = (is_sorted && distinct_count >= 4) ||
                     (profile.is_integer && duplicate_count <= tail && distinct_count >= 100);
    profile.is_continuous = distinct_count >= kMinContinuousValues;
    // A sentinel can be the median of all values, but it counts once among the distinct ones.
    if (profile.is_continuous && profile.median != 0 && 3 * duplicate_count > values.size())
      profile.median = values[distinct_count / 2];
  }
  return profiles;
}

std::vector<std::size_t> find_outlier_columns(std::span<const ColumnProfile> profiles,
                                              double column_ratio) {
  std::vector<std::size_t> order;
  for (std::size_t j = 0; j < profiles.size(); ++j) {
    if (profiles[j].spread > 0) order.push_back(j);
  }
  std::ranges::sort(order, std::greater{}, [&](std::size_t j) { return profiles[j].spread; });
  const bool has_fractions = 2 * static_cast<std::size_t>(std::ranges::count(
                                     profiles, false, &ColumnProfile::is_integer)) >
                             order.size();
  std::size_t count = 0;
  // The first k + 1 columns are outliers if each has its own ratio over the next one.
  double spread_limit = std::numeric_limits<double>::infinity();
  for (std::size_t k = 0; k < order.size() / 4; ++k) {
    const ColumnProfile& profile = profiles[order[k]];
    const bool is_label = profile.is_integer && has_fractions;
    const double ratio = profile.is_key ? kKeyRatio : is_label ? kIntegerRatio : column_ratio;
    spread_limit = std::min(spread_limit, profile.spread / ratio);
    if (profiles[order[k + 1]].spread < spread_limit) count = k + 1;
  }
  order.resize(count);
  std::ranges::sort(order);
  return order;
}

/// The distances of cells from their column's median, counted in logarithmic bins.
class DeviationHistogram {
 public:
  static constexpr int kBins = 256 * kBinsPerOctave;

  DeviationHistogram(MatrixView<const float> sample, std::span<const ColumnProfile> profiles,
                     std::span<const std::size_t> skipped_columns)
      : sample_(sample), profiles_(profiles) {
    for (std::size_t j = 0; j < sample.cols; ++j) {
      if (!std::ranges::binary_search(skipped_columns, j)) columns_.push_back(j);
    }
    for (std::size_t i = 0; i < sample.rows; ++i) {
      for (const std::size_t j : columns_) ++counts_[get_bin(i, j)];
    }
    counts_[0] = 0;  // Cells at the median, such as the zeros of sparse rows, have no scale.
  }

  /// The cells beyond the lowest gap that qualifies.
  std::vector<Outliers::Cell> find_outlier_cells() const {
    std::array<std::size_t, kBins> cumulative{};
    std::partial_sum(counts_.begin(), counts_.end(), cumulative.begin());
    for (int previous = 0, bin = 1; bin < kBins; ++bin) {
      if (counts_[bin] == 0) continue;
      const int gap = bin - previous - 1, top = std::exchange(previous, bin);
      const std::size_t inlier_count = cumulative[top];
      const bool is_minority = 2 * inlier_count > cumulative.back();
      if (gap < kContinuousGap || 32 * inlier_count <= cumulative.back()) continue;
      // A heavy tail has gaps of its own, in proportion to the bins that its last 1% spans.
      const auto percentile = std::ranges::lower_bound(cumulative, inlier_count * 99 / 100);
      if (gap < 2 * (top - (percentile - cumulative.begin())) - kBinsPerOctave) continue;
      std::vector<Outliers::Cell> cells = list_cells_from(bin);
      if (is_minority && gap >= kUnconditionalGap) return cells;
      // An indicator column also repeats one large value, but has few others.
      const auto continuous_count = std::ranges::count_if(
          cells, [&](Outliers::Cell cell) { return profiles_[cell.column].is_continuous; });
      const bool is_wide = gap >= kRepeatedGap,
                 is_continuous = 2 * continuous_count > std::ssize(cells);
      if ((is_minority ? is_wide || is_continuous : is_wide && is_continuous) &&
          are_repeated(cells))
        return cells;
    }
    return {};
  }

 private:
  int get_bin(std::size_t row, std::size_t column) const {
    const float deviation = std::abs(sample_(row, column) - profiles_[column].median);
    return static_cast<int>(std::bit_cast<std::uint32_t>(deviation) >> 21);
  }

  std::vector<Outliers::Cell> list_cells_from(int bin) const {
    std::vector<Outliers::Cell> cells;
    for (std::size_t i = 0; i < sample_.rows; ++i) {
      for (const std::size_t j : columns_) {
        if (get_bin(i, j) >= bin) cells.push_back({i, j});
      }
    }
    return cells;
  }

  bool are_repeated(std::span<const Outliers::Cell> cells) const {
    const std::size_t max_value_count = std::min(kMaxSentinelValues, cells.size() / 3);
    std::vector<float> values;
    for (const auto [row, column] : cells) {
      if (std::ranges::count(values, sample_(row, column))) continue;
      if (values.size() == max_value_count) return false;
      values.push_back(sample_(row, column));
    }
    return true;
  }

  MatrixView<const float> sample_;
  std::span<const ColumnProfile> profiles_;
  std::vector<std::size_t> columns_;
  std::array<std::size_t, kBins> counts_{};
};

}  // namespace

Outliers find_outliers(MatrixView<const float> sample, double column_ratio) {
  if (sample.rows < kMinRows) return {};
  const std::vector<ColumnProfile> profiles = compute_profiles(sample);
  Outliers outliers{find_outlier_columns(profiles, column_ratio), {}};
  outliers.cells = DeviationHistogram(sample, profiles, outliers.columns).find_outlier_cells();
  return outliers;
}

void reject_outliers(std::string_view name, MatrixView<const float> sample,
                     const Outliers& outliers, std::span<const std::size_t> row_indices) {
  std::string causes;
  for (const std::size_t column : outliers.columns)
    causes += concat(causes.empty() ? "column " : ", column ", column);
  if (!causes.empty()) causes = concat("varies far more in ", causes, " than in its other columns");
  if (!outliers.cells.empty()) {
    const auto [row, column] = outliers.cells.front();
    causes +=
        concat(causes.empty() ? "" : ", and ", "has cells far outside the range of the others (",
               outliers.cells.size(), " in the ", sample.rows, " rows examined, such as ",
               sample(row, column), " in row ", row_indices.empty() ? row : row_indices[row],
               ", column ", column, ")");
  }
  if (causes.empty()) return;
  fail<OutlierError>(name, " ", causes,
                     ", so the other values would lose their precision; store ids and timestamps "
                     "separately, and replace sentinel values");
}

}  // namespace featpress
