#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "featpress/matrix_view.hpp"

namespace featpress {

/// A kd-tree over globally PCA-rotated rows that keeps a count, a mean and a PCA at every node.
///
/// Each inner node cuts its highest-variance rotated coordinate at the median. The tree is
/// complete and numbered as a heap: the root is node 0, the children of node i are 2i + 1 and
/// 2i + 2, and leaf j is node `n_leaves() - 1 + j`. Tied rows stay together, so a node can be
/// empty; it then has its parent's mean. A node whose rows do not vary has its parent's axes and
/// zero variances.
///
/// Immutable; copies share their storage of 4 * n_nodes() * n_features()^2 bytes. Means,
/// variances and axes each lie in one array, node after node.
class PartitionTree {
 public:
  static constexpr std::size_t kMaxFeatures = 4096;
  static constexpr unsigned kMaxHeight = 16;
  static constexpr std::size_t kMaxBytes = std::size_t{8} << 30;

  /// Fits on (n, n_features) rows, n >= 1, without copying them. `height` is lowered where there
  /// are fewer than two rows per leaf. Costs about (1 + height / 2) * n * n_features^2 / 2
  /// multiply-adds and one eigendecomposition per node.
  static PartitionTree fit(MatrixView<const float> rows, unsigned height = 6, unsigned threads = 1);
  static PartitionTree fit(MatrixView<const std::uint8_t> rows, unsigned height = 6,
                           unsigned threads = 1);

  std::size_t n_features() const;
  unsigned height() const;
  std::size_t n_leaves() const { return std::size_t{1} << height(); }
  std::size_t n_nodes() const { return 2 * n_leaves() - 1; }
  std::size_t leaf_node(std::size_t leaf) const { return n_leaves() - 1 + leaf; }

  /// The number of training rows under `node`.
  std::uint64_t count(std::size_t node) const;
  /// (n_features), in the rows' own coordinates, as are the axes.
  std::span<const float> mean(std::size_t node) const;
  /// (n_features) variances along the axes (divided by the count): descending, never negative.
  std::span<const double> variances(std::size_t node) const;
  /// (n_features, n_features), contiguous. Row k is the unit direction of `variances(node)[k]`.
  MatrixView<const float> axes(std::size_t node) const;

  /// Writes each row's leaf, in [0, n_leaves()), to `leaves` (n). One dot product per level.
  void route(MatrixView<const float> rows, std::span<std::int32_t> leaves,
             unsigned threads = 1) const;
  void route(MatrixView<const std::uint8_t> rows, std::span<std::int32_t> leaves,
             unsigned threads = 1) const;

  std::vector<std::uint8_t> to_bytes() const;
  static PartitionTree from_bytes(std::span<const std::uint8_t> bytes);

  struct Nodes;

 private:
  explicit PartitionTree(std::shared_ptr<const Nodes> nodes);

  std::shared_ptr<const Nodes> nodes_;
};

}  // namespace featpress
