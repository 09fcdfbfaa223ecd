// The inner loops of fitting the predictive coder. Their results affect only the compressed size.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/lossless_prediction.hpp"

namespace featpress::kernels::lossless {

/// Every row count is a multiple of this.
constexpr std::size_t kRowTile = 64;
/// add_products() drops this many low bits of a feature, so that its sums fit in int32.
constexpr int kProductShift = 4;
constexpr std::size_t kMaxProductRows = 1024;
/// Every candidate count is a multiple of this.
constexpr std::size_t kCandidateTile = 32;
/// Standardized residual units per unit of the logistic distribution that the fit assumes.
constexpr float kLogisticScale = 192;
/// add_products() targets have this magnitude where a gradient is 1.
constexpr float kGradientScale = 256;

/// Some rows of the sample. Feature i starts at data[i · stride].
struct FeatureMatrix {
  std::int16_t* data;
  std::size_t stride, row_count;
};

/// For each row, the positions that its symbol covers. The extreme symbols cover a whole tail,
/// which the extremes of int16 stand for.
struct ObservedIntervals {
  const std::int16_t *lower, *upper;
};

/// Greedy forward selection by least squares, as a pivoted Cholesky factorization.
struct SelectionProblem {
  std::size_t candidate_count, gram_stride;
  const float* gram;   ///< The candidates' covariances.
  float* variances;    ///< Their residual variances, or infinity to exclude one. Overwritten.
  float* covariances;  ///< Their covariances with the target. Overwritten.
  float target_variance;
  float min_relative_gain;  ///< The smallest useful fraction of the target's residual variance.
  std::size_t max_term_count;
  std::uint16_t* selected;  ///< Output: the candidates, in order of selection.
  float* factor;            ///< Output (max_term_count, candidate_count): the transposed factor.
  float* coefficients;      ///< Output: the target in the orthonormal basis that `factor` defines.
};

struct RegressionKernels {
  /// Writes the predictor's sum for each row, clamped to [low, high].
  void (*predict)(const Predictor& predictor, FeatureMatrix features, std::int16_t low,
                  std::int16_t high, std::int16_t* results);
  /// Writes a column's kFeaturesPerColumn features.
  void (*compute_features)(const std::int16_t* boundary_sums, const std::int16_t* means,
                           FeatureMatrix features);
  /// products[i · target_count + t] += Σ (feature indices[i] >> kProductShift) · (target t), over
  /// at most kMaxProductRows rows. `targets` is (target_count, kMaxProductRows) with values in
  /// [-2048, 2047], and `target_count` is 1 or kFeaturesPerColumn.
  void (*add_products)(FeatureMatrix features, const std::uint16_t* indices,
                       std::size_t index_count, const std::int16_t* targets,
                       std::size_t target_count, double* products);
  /// Writes the gradients of the logistic log-likelihood, times kGradientScale: by the mean in
  /// units of the scale at `reference_level`, and by the logarithm of the scale. Returns the sum
  /// of the squared inverse scales, relative to that at `reference_level`.
  float (*compute_gradients)(ObservedIntervals observed, const std::int16_t* means,
                             const std::int16_t* levels, std::size_t row_count, int reference_level,
                             std::int16_t* mean_gradients, std::int16_t* scale_gradients);
  /// Writes the standardized residual of each of `positions`.
  void (*standardize)(const std::int16_t* positions, const std::int16_t* means,
                      const std::int16_t* levels, std::size_t row_count, std::int16_t* residuals);
  /// Returns the number of selected candidates.
  std::size_t (*select_terms)(const SelectionProblem& problem);

  static const RegressionKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels::lossless
