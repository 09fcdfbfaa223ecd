#pragma once

#include <cstdint>
#include <deque>
#include <span>

#include "base/lazy.hpp"
#include "mixture/clusters.hpp"
#include "mixture/selector.hpp"
#include "mixture/transform.hpp"

namespace featpress::mixture {

/// A mixture in the forms that a codec needs: it selects each row's cluster, and maps rows to
/// decorrelated coefficients of known variance and back. The large tables are built on first use,
/// so that loading a model and reading a few rows stay fast. Any number of threads may use one.
///
/// Cluster indices run to cluster_count(), which is the index of the root.
class MixtureModel {
 public:
  explicit MixtureModel(MixtureParameters parameters);
  MixtureModel(const MixtureModel&) = delete;
  MixtureModel& operator=(const MixtureModel&) = delete;

  const Clusters& clusters() const { return parameters_.clusters; }
  std::size_t n_features() const { return clusters().n_features(); }
  int exponent() const { return clusters().exponent; }
  std::size_t cluster_count() const { return clusters().list.size(); }
  std::size_t root_index() const { return cluster_count(); }
  std::size_t transform_count() const { return parameters_.bases.size(); }

  /// Each of these has get_padded_length(n_features) values, and the next cluster's follow them.
  /// A precision is 1 / (2·variance). Precisions and levels include the gains.
  const float* get_mean(std::size_t c) const { return &means_[c * stride_]; }
  const float* get_precisions(std::size_t c) const { return &precisions_[c * stride_]; }
  const std::uint8_t* get_levels(std::size_t c) const { return &levels_[c * stride_]; }

  /// Multiplies a cluster's coefficients by its gains, or divides them.
  void apply_gains(std::size_t c, MatrixView<float> coefficients) const;
  void remove_gains(std::size_t c, MatrixView<float> coefficients) const;

  /// From a cluster's centered rows to their coefficients, and back.
  const Transform& get_forward(std::size_t c) const { return forward_[get_cluster(c).transform]; }
  const Transform& get_inverse(std::size_t c) const { return inverse_[get_cluster(c).transform]; }

  /// Writes each row's cluster, as Selector::select does.
  void select_clusters(const Rows& rows, int water_level, std::span<std::uint16_t> clusters) const;

 private:
  const Cluster& get_cluster(std::size_t c) const {
    return c == root_index() ? parameters_.root : clusters().list[c];
  }

  MixtureParameters parameters_;
  std::size_t stride_;
  Buffer<float> means_, precisions_, gains_, inverse_gains_;
  Buffer<std::uint8_t> levels_;
  std::deque<Transform> forward_, inverse_;
  Lazy<Selector> selectors_[3];  ///< One per instruction set.
};

}  // namespace featpress::mixture
