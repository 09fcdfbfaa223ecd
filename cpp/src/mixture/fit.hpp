// From training rows to the parameters of a mixture.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "featpress/descriptors.hpp"
#include "featpress/partition_tree.hpp"
#include "mixture/clusters.hpp"
#include "mixture/rows.hpp"

namespace featpress::mixture {

struct MixtureOptions : FitOptions {
  double bits_per_dimension = 1;  ///< The rate that clusters are refined for.
  /// The most rows to return in FittedMixture::validation. With 0, there is none.
  std::size_t max_validation_rows = 0;
  unsigned threads = 1;
};

/// Where rows suffice, a fit that excludes `rows`, which therefore show how coefficients are
/// distributed on new data. They are companded already, so `parameters` has no compander.
struct Validation {
  MixtureParameters parameters;
  Rows rows;
};

struct FittedMixture {
  MixtureParameters parameters;
  std::optional<Validation> validation;
};

/// The default sample size and cluster count. Throws if `n_features` is out of range.
FitPlan plan_fit(std::size_t row_count, std::size_t n_features);

/// Checks and samples `rows`, removes or rejects outliers, and fits a mixture.
FittedMixture fit_mixture(const Rows& rows, const MixtureOptions& options);

/// Throws if `rows` has none, or has outliers that cannot be removed. Returns the other rows.
Rows select_training_rows(const Rows& rows, bool allow_outliers);

/// Fits one cluster per distinct entry of `nodes` (tree.n_leaves()), which gives the node whose
/// transform each leaf uses. `rows` are the result of select_training_rows().
FittedMixture fit_from_tree(const Rows& rows, const PartitionTree& tree,
                            std::span<const std::int32_t> nodes, const MixtureOptions& options);

/// Fits one cluster, whose basis has only as many principal axes as reduce the size of the model
/// plus the codes of `expected_row_count` new rows.
FittedMixture fit_low_rank(const Rows& rows, std::size_t expected_row_count,
                           const MixtureOptions& options);

}  // namespace featpress::mixture
