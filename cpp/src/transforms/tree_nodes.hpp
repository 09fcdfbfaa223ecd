#pragma once

#include <cstdint>
#include <vector>

#include "base/buffer.hpp"
#include "featpress/partition_tree.hpp"

namespace featpress {

/// A partition tree's arrays, indexed by node.
struct PartitionTree::Nodes {
  std::size_t n_features = 0;
  unsigned height = 0;
  std::vector<std::uint64_t> counts;
  std::vector<float> means;
  std::vector<double> variances;
  Buffer<float> axes;
  /// At inner node i, a row goes right if its coordinate along the root's axis `cut_axes[i]`,
  /// measured from the root's mean, is above `thresholds[i]`.
  std::vector<std::uint32_t> cut_axes;
  std::vector<float> thresholds;

  std::size_t n_inner() const { return (std::size_t{1} << height) - 1; }
  std::size_t n_nodes() const { return 2 * n_inner() + 1; }
  const float* cut_direction(std::size_t node) const { return &axes[cut_axes[node] * n_features]; }
};

/// Rows whose cut coordinates are taken in one kernel call.
constexpr std::size_t kCutBlock = 256;

}  // namespace featpress
