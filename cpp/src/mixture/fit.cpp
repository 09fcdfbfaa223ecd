#include "mixture/fit.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "linalg/outliers.hpp"
#include "support/checks.hpp"

namespace featpress::mixture {
namespace {

/// Clears `is_kept` for rows over 100 times larger than 99% of the rows.
void exclude_large_rows(MatrixView<const float> rows, std::vector<bool>& is_kept) {
  std::vector<float> magnitudes(rows.rows);
  for (std::size_t i = 0; i < rows.rows; ++i) {
    std::uint32_t largest = 0;  // An integer maximum vectorizes, and orders magnitudes alike.
    for (const float value : std::span(rows.row(i), rows.cols))
      largest = std::max(largest, std::bit_cast<std::uint32_t>(std::abs(value)));
    magnitudes[i] = std::bit_cast<float>(largest);
  }
  std::vector<float> ordered = magnitudes;
  const auto percentile = ordered.begin() + (std::ssize(ordered) - 1) * 99 / 100;
  std::ranges::nth_element(ordered, percentile);
  const double limit = 100.0 * *percentile;
  for (std::size_t i = 0; i < rows.rows; ++i) {
    if (limit > 0 && magnitudes[i] > limit) is_kept[i] = false;
  }
}

}  // namespace

// A minority of rows with extreme values would otherwise set the scale of the whole model.
Rows select_training_rows(const Rows& rows, bool allow_outliers) {
  require(rows.size() > 0, "X needs at least one row to fit on");
  const auto* matrix = std::get_if<MatrixView<const float>>(&rows.view());
  if (!matrix) return rows;
  const Outliers outliers = find_outliers(*matrix);
  std::vector<bool> is_kept(rows.size(), true);
  for (const Outliers::Cell cell : outliers.cells) is_kept[cell.row] = false;
  const bool are_most_kept = 2 * std::ranges::count(is_kept, true) > std::ssize(is_kept);
  if (!allow_outliers && !(are_most_kept && outliers.columns.empty()))
    reject_outliers("X", *matrix, outliers, rows.list_source_indices());
  if (!are_most_kept) is_kept.assign(rows.size(), true);
  exclude_large_rows(*matrix, is_kept);
  std::vector<std::size_t> row_indices;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (is_kept[i]) row_indices.push_back(i);
  }
  return row_indices.size() == rows.size() ? rows : rows.gather(row_indices);
}

FitPlan plan_fit(std::size_t row_count, std::size_t n_features) {
  require(n_features >= 1 && n_features <= PartitionTree::kMaxFeatures, "X must have 1 to ",
          PartitionTree::kMaxFeatures, " columns, got ", n_features);
  // These bound memory: 160 MB of rows as floats, and 32 MB for each copy of the transforms.
  constexpr std::size_t kMaxValues = 40 << 20, kMaxEntries = 8 << 20, kMaxTransforms = 512;
  const std::size_t sample_count =
      std::min({row_count, kMaxValues / n_features, std::size_t{1} << 20});
  const std::size_t rows_per_dimension = sample_count / std::max<std::size_t>(n_features, 32);
  // Past 128 transforms, doubling the size and time gains little. For wide rows, a second transform
  // also requires that both have full rank.
  const std::size_t supported_count =
      n_features > 512
          ? rows_per_dimension / 8
          : std::max(std::min<std::size_t>(rows_per_dimension / 2, 128), rows_per_dimension / 4);
  const std::size_t max_count = std::min(kMaxTransforms, kMaxEntries / (n_features * n_features));
  return {sample_count,
          std::bit_floor(std::max<std::size_t>(1, std::min(supported_count, max_count)))};
}

FittedMixture fit_mixture(const Rows& rows, const MixtureOptions& options) {
  const FitPlan plan = plan_fit(rows.size(), rows.n_features());
  const std::size_t transform_count = options.n_transforms.value_or(plan.n_transforms);
  const std::size_t height = options.height.value_or(std::bit_width(transform_count - 1));
  constexpr std::size_t kMaxHeight = std::countr_zero(kMaxClusters);
  require(transform_count >= 1 && height <= kMaxHeight, "a model has 1 to ", kMaxClusters,
          " transforms and at most height ", kMaxHeight, ", got ", transform_count, " and ",
          height);
  rows.require_finite();
  const Rows sample =
      select_training_rows(rows.sample(plan.n_rows, options.seed), options.allow_outliers);

  // A full basis is kept if it is small, the rows determine it, and it may serve many more rows.
  const std::size_t n_features = rows.n_features();
  const bool is_full_rank = options.expected_row_count
                                ? n_features <= 256 && sample.size() >= 4 * n_features
                                : n_features <= 512 && sample.size() >= n_features;
  // Training rows are usually a sample. At this ratio, nearly every axis that they determine is
  // kept.
  constexpr std::size_t kExpectedRowsPerTrainingRow = 16;
  const std::size_t expected_row_count =
      options.expected_row_count.value_or(kExpectedRowsPerTrainingRow * rows.size());
  if (transform_count == 1 && options.refine && !is_full_rank)
    return fit_low_rank(sample, expected_row_count, options);

  const PartitionTree tree = std::visit(
      [&](const auto& matrix) {
        return PartitionTree::fit(matrix, static_cast<unsigned>(height), options.threads);
      },
      sample.view());
  std::vector<std::int32_t> nodes(tree.n_leaves());
  std::iota(nodes.begin(), nodes.end(), tree.leaf_node(0));
  if (options.merge && tree.n_leaves() > transform_count)
    nodes = options.merge(tree, transform_count);
  return fit_from_tree(sample, tree, nodes, options);
}

}  // namespace featpress::mixture
