// Fits a Conditioning. Each threshold sits in a gap of the sample's distribution, so that heavy but
// continuous tails are left to the codec.
#include <algorithm>
#include <cmath>
#include <iterator>

#include "archive/conditioning.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/elements.hpp"
#include "linalg/outliers.hpp"
#include "support/checks.hpp"
#include "support/sampling.hpp"

namespace featpress::archive {
namespace {

/// The sample that columns and cells are judged on.
constexpr std::size_t kCellSampleSize = std::size_t{1} << 17, kMinCellSampleRows = 64;
/// With fewer rows, a column can hold only whole numbers by chance.
constexpr std::size_t kMinIntegerRows = 16;
/// A column of any values is exact at this many times the spread of the others.
constexpr double kExactColumnRatio = 64;
/// A column has a center if its median is this many interquartile ranges from 0.
constexpr double kCenterRatio = 16;
/// Centers are subtracted if one is this many times the largest ordinary deviation.
constexpr double kOffsetRatio = 64;
/// Outliers lie past a gap of kNarrowGap if they have few distinct values, or else of kWideGap.
constexpr double kNarrowGap = 3, kWideGap = 100, kMaxDistinctOutlierShare = 0.002;
/// Even without a gap, a cell is an outlier at this many times the bulk of every column.
constexpr double kMaxTailRatio = 12;
/// The range of norms that is not scaled, in octaves to each side of the reference norm.
constexpr double kMinNormWindow = 0.5, kMaxNormWindow = 1.6;
/// A few larger rows only cost some bits, whereas scaling them would raise the squared error.
constexpr double kTailWindow = 3;
/// A column is dominant if it has this share of a row's energy, and this many times the mean share.
constexpr double kMinDominantShare = 0.1, kMinDominantRatio = 4;

/// Reorders `values`, which must not be empty.
double find_quantile(std::vector<double>& values, double share) {
  const auto index = static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, values.begin() + index);
  return values.begin()[index];
}

/// The columns of varying whole numbers among columns of fractions: ids, labels, dates or counts.
/// They are cheap to store exactly, and meaningless with an error.
std::vector<std::uint32_t> find_integer_columns(MatrixView<const double> sample) {
  std::vector<std::uint32_t> columns;
  std::size_t fraction_count = 0;
  for (std::uint32_t j = 0; j < sample.cols; ++j) {
    bool is_integer = true, is_constant = true;
    for (std::size_t i = 0; i < sample.rows && is_integer; ++i) {
      is_integer = sample(i, j) == std::trunc(sample(i, j));
      is_constant &= sample(i, j) == sample(0, j);
    }
    fraction_count += !is_integer;
    if (is_integer && !is_constant) columns.push_back(j);
  }
  if (sample.rows < kMinIntegerRows || 3 * columns.size() > fraction_count) columns.clear();
  return columns;
}

/// Sets `centers`, and subtracts the centers from `sample`.
void fit_centers(Conditioning& conditioning, MatrixView<double> sample) {
  std::vector<double> column(sample.rows);
  for (std::size_t j = 0; j < sample.cols; ++j) {
    for (std::size_t i = 0; i < sample.rows; ++i) column[i] = sample(i, j);
    const double median = find_quantile(column, 0.5);
    const double spread = find_quantile(column, 0.75) - find_quantile(column, 0.25);
    if (spread == 0 || std::abs(median) < kCenterRatio * spread) continue;
    conditioning.centers[j] = median;
    for (std::size_t i = 0; i < sample.rows; ++i) sample(i, j) -= median;
  }
}

/// A magnitude that exceeds the ordinary cells of a centered `sample`, as a rule by kNarrowGap.
double find_outlier_limit(MatrixView<const double> sample) {
  const std::span deviations(sample.data, sample.rows * sample.cols);
  std::vector<double> magnitudes;
  for (const double deviation : deviations) {
    if (deviation != 0) magnitudes.push_back(std::abs(deviation));
  }
  if (magnitudes.empty()) return std::numeric_limits<double>::infinity();
  std::ranges::sort(magnitudes);
  const double median = magnitudes[(magnitudes.size() - 1) / 2];
  double bulk_limit = magnitudes[(magnitudes.size() - 1) * 95 / 100];
  std::vector<double> column(sample.rows);
  for (std::size_t j = 0; j < sample.cols; ++j) {
    for (std::size_t i = 0; i < sample.rows; ++i) column[i] = std::abs(sample(i, j));
    bulk_limit = std::max(bulk_limit, find_quantile(column, 0.9));
  }
  magnitudes.erase(std::unique(magnitudes.begin(), magnitudes.end()), magnitudes.end());
  // A sentinel can be the median of all cells, but it counts once among the distinct ones.
  auto largest = std::min(std::ranges::lower_bound(magnitudes, median),
                          magnitudes.begin() + (std::ssize(magnitudes) - 1) / 2);
  const double max_distinct_count =
      2 + kMaxDistinctOutlierShare * static_cast<double>(deviations.size());
  for (; largest + 1 != magnitudes.end(); ++largest) {
    const bool are_few = static_cast<double>(magnitudes.end() - largest - 1) <= max_distinct_count;
    if (largest[1] > (are_few ? kNarrowGap : kWideGap) * largest[0]) break;
  }
  return std::min(kNarrowGap * *largest, kMaxTailRatio * bulk_limit);
}

std::vector<std::uint32_t> find_outlier_columns(MatrixView<const double> deviations) {
  // Scattered sentinels would inflate the spread of the columns that happen to have most of them.
  const double limit = find_outlier_limit(deviations);
  std::vector<float> values(deviations.rows * deviations.cols);
  const MatrixView<float> cleaned{values.data(), deviations.rows, deviations.cols};
  std::vector<std::uint32_t> columns;  // Those that consist of outliers, such as a constant id.
  for (std::uint32_t j = 0; j < cleaned.cols; ++j) {
    std::size_t outlier_count = 0;
    for (std::size_t i = 0; i < cleaned.rows; ++i)
      outlier_count += std::abs(deviations(i, j)) > limit;
    const bool are_scattered = 4 * outlier_count < 3 * cleaned.rows;
    if (!are_scattered) columns.push_back(j);
    for (std::size_t i = 0; i < cleaned.rows; ++i) {
      if (are_scattered && std::abs(deviations(i, j)) > limit) continue;
      cleaned(i, j) = static_cast<float>(std::clamp(deviations(i, j), -1e38, 1e38));
    }
  }
  if (4 * columns.size() > cleaned.cols) columns.clear();
  for (const std::size_t column : find_outliers(cleaned, kExactColumnRatio).columns)
    columns.push_back(static_cast<std::uint32_t>(column));
  return columns;
}

/// The norm that a user's `step` was chosen for: the median of the smallest rows that it resolves.
double find_norm_for_step(std::vector<double> norms, double step, std::size_t n_features) {
  const double threshold = step * std::sqrt(n_features) / 2;
  if (std::ranges::max(norms) < threshold) return std::ranges::max(norms);
  std::erase_if(norms, [&](double norm) { return norm < threshold; });
  const double smallest = find_quantile(norms, 0.05);
  std::erase_if(norms, [&](double norm) { return norm > 8 * smallest; });
  return find_quantile(norms, 0.5);
}

/// Sets `reference_norm`, `min_norm` and `max_norm` from the sample's nonzero `norms`.
void fit_norm_window(Conditioning& conditioning, std::vector<double> norms, double step,
                     std::size_t n_features) {
  if (norms.empty()) return;
  const double typical =
      step > 0 ? find_norm_for_step(norms, step, n_features) : find_quantile(norms, 0.5);
  std::vector<double> distances;
  distances.reserve(norms.size());
  for (const double norm : norms)
    distances.push_back(std::abs(std::log2(norm) - std::log2(typical)));
  // For log-normal norms, 12 lower quartiles are 3.8 standard deviations. A second group of rows
  // does not widen the window, unless it is three times as numerous.
  double window = std::clamp(12 * find_quantile(distances, 0.25), kMinNormWindow, kMaxNormWindow);
  if (n_features < 8) window = kMaxNormWindow;  // In few dimensions, norms vary widely by chance.
  const bool scales_all_rows = n_features >= 8 && find_quantile(distances, 0.97) > window;
  const double reference = step > 0 ? typical : std::clamp(typical, 0x1p-50, 0x1p50);
  conditioning.reference_norm = reference;
  conditioning.min_norm = reference / std::exp2(scales_all_rows ? kMinNormWindow : window);
  if (step == 0)
    conditioning.max_norm = reference * std::exp2(scales_all_rows ? kMinNormWindow : kTailWindow);
}

/// The nonzero norms of the rows of `sample`, without exact columns and cells. `visit` receives
/// each of those rows' values and norm.
std::vector<double> compute_norms(const Conditioning& conditioning, const RowLayout& layout,
                                  ByteSpan sample, const auto& visit) {
  std::vector<double> norms, row(layout.n_features);
  std::vector<std::uint32_t> outliers;
  for (std::size_t offset = 0; offset < sample.size(); offset += layout.row_size()) {
    outliers.clear();
    const double norm = conditioning.load_row(layout.element_type, &sample[offset], row, outliers);
    if (norm == 0) continue;
    norms.push_back(norm);
    visit(std::span<const double>(row), norm);
  }
  return norms;
}

/// Fits the range of norms that is not scaled. A row whose norm is unusual only because of a few
/// dominant columns is in it, since scaling would shift bits between the rows' other columns.
void fit_row_scales(Conditioning& conditioning, const RowLayout& layout, ByteSpan sample,
                    double step) {
  const std::size_t width = layout.n_features;
  std::vector<double> shares(width);
  const std::vector<double> norms =
      compute_norms(conditioning, layout, sample, [&](std::span<const double> row, double norm) {
        for (std::size_t j = 0; j < width; ++j) shares[j] += (row[j] / norm) * (row[j] / norm);
      });
  fit_norm_window(conditioning, norms, step, width);

  const double limit = static_cast<double>(norms.size()) *
                       std::max(kMinDominantShare, kMinDominantRatio / static_cast<double>(width));
  if (std::ranges::max(shares) <= limit) return;
  std::vector<double> remainder_norms, full_norms;
  compute_norms(conditioning, layout, sample, [&](std::span<const double> row, double norm) {
    double share = 0;
    for (std::size_t j = 0; j < width; ++j)
      share += shares[j] > limit ? 0 : (row[j] / norm) * (row[j] / norm);
    if (norm * std::sqrt(share) == 0) return;
    remainder_norms.push_back(norm * std::sqrt(share));
    full_norms.push_back(norm);
  });
  Conditioning remainder;
  fit_norm_window(remainder, remainder_norms, step, width);
  for (std::size_t i = 0; i < full_norms.size(); ++i) {
    if (remainder_norms[i] < remainder.min_norm || remainder_norms[i] > remainder.max_norm)
      continue;
    conditioning.min_norm = std::min(conditioning.min_norm, full_norms[i]);
    conditioning.max_norm = std::max(conditioning.max_norm, full_norms[i]);
  }
}

}  // namespace

Conditioning Conditioning::fit(const RowLayout& layout, ByteSpan sample, double step,
                               bool allow_offsets) {
  const std::size_t width = layout.n_features, row_count = sample.size() / layout.row_size();
  require(row_count > 0, "the sample needs at least one row");
  const std::vector<std::size_t> row_indices =
      sample_stratified(row_count, std::max(kCellSampleSize / width, kMinCellSampleRows), 0);
  std::vector<double> values(row_indices.size() * width);
  const MatrixView<double> cells{values.data(), row_indices.size(), width};
  for (std::size_t i = 0; i < cells.rows; ++i) {
    kernels::active<kernels::ElementKernels>().load(
        layout.element_type, &sample[row_indices[i] * layout.row_size()], width, cells.row(i));
  }

  Conditioning conditioning;
  conditioning.centers.resize(width);
  std::vector<std::uint32_t>& columns = conditioning.exact_columns = find_integer_columns(cells);
  fit_centers(conditioning, cells);
  std::ranges::copy(find_outlier_columns(cells), std::back_inserter(columns));
  std::ranges::sort(columns);
  columns.erase(std::unique(columns.begin(), columns.end()), columns.end());
  for (const std::uint32_t column : conditioning.exact_columns) {
    conditioning.centers[column] = 0;
    for (std::size_t i = 0; i < cells.rows; ++i) cells(i, column) = 0;
  }
  conditioning.outlier_limit = find_outlier_limit(cells);
  conditioning.has_offsets =
      allow_offsets && std::ranges::any_of(conditioning.centers, [&](double center) {
        return kNarrowGap * std::abs(center) > kOffsetRatio * conditioning.outlier_limit;
      });

  fit_row_scales(conditioning, layout, sample, step);
  return conditioning;
}

}  // namespace featpress::archive
