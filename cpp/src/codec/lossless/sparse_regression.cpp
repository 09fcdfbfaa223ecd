#include "codec/lossless/sparse_regression.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/lossless_regression.hpp"
#include "linalg/product.hpp"

namespace featpress::lossless {

using namespace kernels::lossless;

FeatureMoments::FeatureMoments(std::size_t feature_count)
    : stride(round_up(feature_count, kCandidateTile)),
      means(feature_count),
      covariances(feature_count * stride, 0) {}

SparseRegression::SparseRegression(const FeatureMoments& moments,
                                   std::span<const std::uint16_t> candidates,
                                   const RegressionTarget& target, double min_relative_gain,
                                   std::size_t max_term_count)
    : moments_(moments), mean_(target.mean) {
  if (candidates.empty()) return;
  const std::size_t width = round_up(std::ranges::max(candidates) + std::size_t{1}, kCandidateTile);
  Buffer<float> variances(width, std::numeric_limits<float>::infinity());
  Buffer<float> covariances(width, 0);
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    // The ridge term keeps collinear features from getting large weights of opposite signs.
    variances[candidates[i]] =
        moments.covariances[candidates[i] * (moments.stride + 1)] * 1.0001F + 0.5F;
    covariances[candidates[i]] = static_cast<float>(target.covariances[i]);
  }
  Buffer<float> factor(max_term_count * width), coefficients(max_term_count);
  selected_.resize(max_term_count);
  const std::size_t count = kernels::active<RegressionKernels>().select_terms({
      .candidate_count = width,
      .gram_stride = moments.stride,
      .gram = moments.covariances.data(),
      .variances = variances.data(),
      .covariances = covariances.data(),
      .target_variance = static_cast<float>(target.variance + 0.5),
      .min_relative_gain = static_cast<float>(min_relative_gain),
      .max_term_count = max_term_count,
      .selected = selected_.data(),
      .factor = factor.data(),
      .coefficients = coefficients.data(),
  });
  selected_.resize(count);
  coefficients_.assign(coefficients.data(), coefficients.data() + count);
  cholesky_.resize(count * count);
  for (std::size_t k = 0; k < count; ++k) {
    for (std::size_t i = k; i < count; ++i)
      cholesky_[i * count + k] = factor[k * width + selected_[i]];
  }
}

void SparseRegression::transform(double factor, double offset) {
  mean_ = factor * mean_ + offset;
  for (double& coefficient : coefficients_) coefficient *= factor;
}

void SparseRegression::add_fit(const RegressionTarget& target, double factor) {
  const std::size_t count = selected_.size();
  std::vector<double> solution(count);
  for (std::size_t i = 0; i < count; ++i) {
    const double* row = &cholesky_[i * count];
    solution[i] = (target.covariances[i] - dot(row, solution.data(), i)) / row[i];
    coefficients_[i] += factor * solution[i];
  }
  mean_ += factor * target.mean;
}

void SparseRegression::shrink(double noise_variance) {
  for (double& coefficient : coefficients_) {
    const double square = coefficient * coefficient;
    coefficient *= square / (square + noise_variance);
  }
}

SparsePredictor SparseRegression::quantize(double tolerance) const {
  constexpr double kWeightUnit = 65536 >> kProductShift;
  const std::size_t count = selected_.size();
  double mean_log_pivot = 0;
  for (std::size_t i = 0; i < count; ++i) {
    mean_log_pivot += std::log(cholesky_[i * (count + 1)]) / static_cast<double>(count);
  }
  const double step =
      std::clamp(std::round(kWeightUnit * tolerance * std::sqrt(12.0) * std::exp(-mean_log_pivot)),
                 1.0, 255.0);
  const double max_multiple = std::floor(std::numeric_limits<std::int16_t>::max() / step);
  SparsePredictor predictor;
  predictor.weight_step = static_cast<std::uint8_t>(step);
  // Rounding during back substitution lets the remaining weights compensate for each error.
  std::vector<double> residuals = coefficients_;
  double bias = mean_;
  for (std::size_t i = count; i-- > 0;) {
    const double* row = &cholesky_[i * count];
    const double multiple = std::round(kWeightUnit * residuals[i] / row[i] / step);
    const double weight = step * std::clamp(multiple, -max_multiple, max_multiple);
    if (weight == 0) continue;
    const double slope = weight / kWeightUnit;
    for (std::size_t k = 0; k < i; ++k) residuals[k] -= slope * row[k];
    predictor.terms.push_back({selected_[i], static_cast<std::int16_t>(weight)});
    // The kernels round down both the features in the moments and each product.
    bias += 0.5 - slope * (moments_.means[selected_[i]] + 0.4);
  }
  predictor.bias = static_cast<std::int16_t>(std::llround(bias));
  return predictor;
}

}  // namespace featpress::lossless
