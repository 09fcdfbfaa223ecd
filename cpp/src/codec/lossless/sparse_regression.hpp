#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "codec/lossless/predictive_model.hpp"

namespace featpress::lossless {

/// The means and covariances of features, in the units of RegressionKernels::add_products.
struct FeatureMoments {
  explicit FeatureMoments(std::size_t feature_count);

  std::size_t stride;
  std::vector<double> means;
  Buffer<float> covariances;  ///< (feature_count, stride).
};

/// What a linear function is fitted to.
struct RegressionTarget {
  double mean = 0, variance = 0;
  std::vector<double> covariances;  ///< With each candidate feature.
};

/// A linear function of greedily selected features, kept in their orthonormal basis.
class SparseRegression {
 public:
  /// Fits `target` by least squares with some of the features `candidates`, adding terms while each
  /// explains over `min_relative_gain` of the residual variance. `moments` must outlive this.
  SparseRegression(const FeatureMoments& moments, std::span<const std::uint16_t> candidates,
                   const RegressionTarget& target, double min_relative_gain,
                   std::size_t max_term_count);

  std::span<const std::uint16_t> get_selected() const { return selected_; }

  /// Replaces the function f with factor · f + offset.
  void transform(double factor, double offset);
  /// Adds `factor` times the least-squares fit of `target`, whose covariances are with the selected
  /// features.
  void add_fit(const RegressionTarget& target, double factor);

  /// Shrinks each coefficient toward zero, given the variance of its sampling error.
  void shrink(double noise_variance);

  /// Rounds the weights so that each adds a variance of about tolerance² to the function.
  SparsePredictor quantize(double tolerance) const;

 private:
  const FeatureMoments& moments_;
  std::vector<std::uint16_t> selected_;
  std::vector<double> cholesky_;  ///< The lower factor of the selected features' covariances.
  std::vector<double> coefficients_;
  double mean_;
};

}  // namespace featpress::lossless
