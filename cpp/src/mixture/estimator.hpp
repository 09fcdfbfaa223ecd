// Gaussians fitted to groups of rows, and their refinement.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "mixture/clusters.hpp"
#include "mixture/rows.hpp"

namespace featpress::mixture {

/// Each row's cluster, and if known its second best.
struct Assignment {
  std::vector<std::uint16_t> best, second;
};

struct PrincipalAxes {
  PaddedMatrix axes;  ///< As rows.
  std::vector<double> variances;
};

class MixtureEstimator {
 public:
  /// `center` is the mean of all rows, and `deviation` their root mean square about it.
  MixtureEstimator(const Rows& rows, std::size_t cluster_count, std::span<const float> center,
                   double deviation, unsigned threads);

  /// Fits a Gaussian to each cluster's rows, except `excluded_rows`.
  void estimate(const Assignment& assignment, std::span<const std::size_t> excluded_rows);

  /// Moves each row to the cluster with the lowest coding cost at this rate, by each cluster's own
  /// PCA.
  Assignment reassign(double bits_per_dimension);

  /// The means and frequencies. Cluster c has transform c, and no levels yet.
  const Clusters& clusters() const { return clusters_; }
  /// In units of 4^exponent.
  MatrixView<const float> get_covariance(std::size_t c) const;
  Buffer<float> compute_total_covariance() const;
  PrincipalAxes compute_principal_axes(std::size_t c) const;

 private:
  void blend_with_neighbors(const Assignment& assignment);

  Rows rows_;
  unsigned threads_;
  Clusters clusters_;
  std::vector<double> counts_;
  Buffer<float> covariances_;
};

}  // namespace featpress::mixture
