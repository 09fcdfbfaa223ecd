#include "mixture/estimator.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/buckets.hpp"
#include "linalg/decompositions.hpp"
#include "linalg/moments.hpp"
#include "linalg/product.hpp"
#include "mixture/selector.hpp"
#include "support/threads.hpp"

namespace featpress::mixture {
namespace {

// A cluster's covariance has far more entries than its rows can determine, so it is blended with
// its neighbors', rescaled to its own variances. These are the neighbors' weights, in rows.
constexpr double kPriorRowsPerDimension = 4;
constexpr double kPriorRowsForVariances = 20;

void set_mean(Cluster& cluster, std::span<const double> mean, std::span<const float> center) {
  double largest = 0;
  for (std::size_t j = 0; j < mean.size(); ++j)
    largest = std::max(largest, std::abs(mean[j] - center[j]));
  cluster.offset_scale =
      std::max(static_cast<float>(largest / 32000), std::numeric_limits<float>::min());
  for (std::size_t j = 0; j < mean.size(); ++j) {
    cluster.offset[j] =
        static_cast<std::int16_t>(std::lround((mean[j] - center[j]) / cluster.offset_scale));
  }
}

}  // namespace

MixtureEstimator::MixtureEstimator(const Rows& rows, std::size_t cluster_count,
                                   std::span<const float> center, double deviation,
                                   unsigned threads)
    : rows_(rows),
      threads_(threads),
      counts_(cluster_count),
      covariances_(cluster_count * rows.n_features() * rows.n_features()) {
  clusters_.exponent = choose_exponent(center, deviation);
  clusters_.center.assign(center.begin(), center.end());
  for (std::size_t c = 0; c < cluster_count; ++c) {
    clusters_.list.push_back(
        {static_cast<std::uint16_t>(c), 0, std::vector<std::int16_t>(rows.n_features()), {}});
  }
}

MatrixView<const float> MixtureEstimator::get_covariance(std::size_t c) const {
  return {&covariances_[c * rows_.n_features() * rows_.n_features()], rows_.n_features(),
          rows_.n_features()};
}

void MixtureEstimator::estimate(const Assignment& assignment,
                                std::span<const std::size_t> excluded_rows) {
  std::vector<bool> is_excluded(rows_.size());
  for (const std::size_t row : excluded_rows) is_excluded[row] = true;
  const Buckets<std::size_t> buckets(assignment.best, counts_.size());
  const unsigned cluster_threads = counts_.size() == 1 ? threads_ : 1;
  parallel_for(counts_.size(), 1, threads_, [&](std::size_t c, std::size_t) {
    std::vector<std::size_t> members;
    std::ranges::copy_if(buckets[c], std::back_inserter(members),
                         [&](std::size_t row) { return !is_excluded[row]; });
    const Moments moments = std::visit(
        [&](const auto& matrix) { return row_moments(matrix, members, cluster_threads); },
        rows_.view());
    counts_[c] = static_cast<double>(moments.count);
    if (moments.count) set_mean(clusters_.list[c], moments.mean, clusters_.center);
    const double scale = std::ldexp(1 / std::max(counts_[c], 1.0), -2 * clusters_.exponent);
    std::ranges::transform(moments.scatter, &covariances_[c * moments.scatter.size()],
                           [=](double value) { return static_cast<float>(value * scale); });
  });
  clusters_.frequencies = normalize_frequencies(counts_);
  blend_with_neighbors(assignment);
}

void MixtureEstimator::blend_with_neighbors(const Assignment& assignment) {
  const std::size_t k = counts_.size(), n = rows_.n_features();
  const double total = std::accumulate(counts_.begin(), counts_.end(), 0.0);
  // Two clusters are neighbors as often as they are a row's best and second best.
  Buffer<float> storage(k * k);
  const MatrixView<float> weights{storage.data(), k, k};
  for (std::size_t i = 0; i < k * k; ++i) storage[i] = static_cast<float>(counts_[i % k] / total);
  for (std::size_t row = 0; row < assignment.second.size(); ++row) {
    ++weights(assignment.best[row], assignment.second[row]);
    ++weights(assignment.second[row], assignment.best[row]);
  }
  for (std::size_t c = 0; c < k; ++c) {
    const float sum = std::accumulate(weights.row(c), weights.row(c) + k, 0.0f);
    for (float& weight : std::span(weights.row(c), k)) weight /= sum;
  }

  Buffer<float> variances(k * n), prior_variances(k * n), rescaling(k * n);
  for (std::size_t i = 0; i < k * n; ++i)
    variances[i] = std::max(get_covariance(i / n)(i % n, i % n), 0.0f);
  const MatrixView<float> blend{prior_variances.data(), k, n};
  multiply<float>(weights, MatrixView<const float>{variances.data(), k, n}, blend);
  for (std::size_t i = 0; i < k * n; ++i) {
    const double ratio = prior_variances[i] > 0 ? variances[i] / prior_variances[i] : 1,
                 count = counts_[i / n];
    rescaling[i] = static_cast<float>(
        std::sqrt((count * ratio + kPriorRowsForVariances) / (count + kPriorRowsForVariances)));
  }

  // With few rows in all, even the blend is nearly singular, and is shrunk towards the identity.
  const auto shrinkage =
      static_cast<float>(std::min(std::pow(static_cast<double>(n) / total, 2), 1.0) / 4);
  const float mean_variance =
      std::accumulate(prior_variances.begin(), prior_variances.end(), 0.0f) /
      static_cast<float>(k * n);
  for (std::size_t i = 0; i < n; ++i) {
    const MatrixView<float> covariance_rows{&covariances_[i * n], k, n, n * n};
    multiply<float>(weights, covariance_rows, blend, {.threads = threads_});
    for (std::size_t c = 0; c < k; ++c) {
      const auto own_weight = static_cast<float>(
          counts_[c] / (counts_[c] + kPriorRowsPerDimension * static_cast<double>(n)));
      const float weight = (1 - own_weight) * rescaling[c * n + i];
      for (std::size_t j = 0; j < n; ++j) {
        covariance_rows(c, j) = (1 - shrinkage) * (own_weight * covariance_rows(c, j) +
                                                   weight * rescaling[c * n + j] * blend(c, j));
      }
      covariance_rows(c, i) += shrinkage * (covariance_rows(c, i) + mean_variance) / 2;
    }
  }
}

Buffer<float> MixtureEstimator::compute_total_covariance() const {
  const std::size_t n = rows_.n_features();
  Buffer<float> total(n * n, 0.0f);
  for (std::size_t c = 0; c < counts_.size(); ++c) {
    const auto& offset = clusters_.list[c].offset;
    const auto weight = static_cast<float>(clusters_.get_probability(c));
    const float scale = std::ldexp(clusters_.list[c].offset_scale, -clusters_.exponent);
    for (std::size_t i = 0; i < n; ++i) {
      for (std::size_t j = 0; j < n; ++j)
        total[i * n + j] +=
            weight * (get_covariance(c)(i, j) + offset[i] * scale * (offset[j] * scale));
    }
  }
  return total;
}

PrincipalAxes MixtureEstimator::compute_principal_axes(std::size_t c) const {
  const std::size_t n = rows_.n_features();
  const std::vector<double> covariance(get_covariance(c).data, get_covariance(c).data + n * n);
  PrincipalAxes pca{PaddedMatrix(n), std::vector<double>(n)};
  symmetric_eigen({covariance.data(), n, n}, pca.variances, pca.axes.view());
  return pca;
}

Assignment MixtureEstimator::reassign(double bits_per_dimension) {
  std::vector<PaddedMatrix> axes(counts_.size(), PaddedMatrix(0));
  parallel_for(axes.size(), 1, threads_, [&](std::size_t c, std::size_t) {
    PrincipalAxes pca = compute_principal_axes(c);
    axes[c] = std::move(pca.axes);
    clusters_.list[c].levels = variances_to_levels(pca.variances);
  });
  const Selector selector(clusters_, [&](std::size_t c) { return axes[c].transpose(); });
  const int water_level =
      find_water_level(clusters_, bits_per_dimension * static_cast<double>(rows_.n_features()));
  Assignment assignment{std::vector<std::uint16_t>(rows_.size()),
                        std::vector<std::uint16_t>(rows_.size())};
  parallel_for(rows_.size(), std::clamp<std::size_t>((1 << 20) / rows_.n_features(), 1024, 8192),
               threads_, [&](std::size_t begin, std::size_t end) {
                 selector.select(rows_.slice(begin, end), water_level,
                                 {&assignment.best[begin], end - begin},
                                 {&assignment.second[begin], end - begin});
               });
  return assignment;
}

}  // namespace featpress::mixture
