#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "featpress/matrix_view.hpp"
#include "featpress/partition_tree.hpp"

namespace featpress {

/// A piece-wise linear projection to a few dimensions: a row is routed to its leaf, loses that
/// leaf's mean, and is projected on the leading axes of the node that the leaf is mapped to.
class LocalTransforms {
 public:
  /// `nodes` (n_leaves) gives the node whose axes each leaf uses.
  LocalTransforms(PartitionTree tree, std::span<const std::int32_t> nodes);

  const PartitionTree& tree() const { return tree_; }
  std::span<const std::int32_t> nodes() const { return nodes_; }

  /// Writes each row's leaf to `ids` (n), and its first coefficients to `coefficients` (n, dims),
  /// for 1 <= dims <= n_features.
  void transform(MatrixView<const float> rows, std::span<std::int32_t> ids,
                 MatrixView<float> coefficients, unsigned threads = 1) const;
  void transform(MatrixView<const std::uint8_t> rows, std::span<std::int32_t> ids,
                 MatrixView<float> coefficients, unsigned threads = 1) const;

  /// Writes to `rows` (n, n_features) the points that have these leaves and coefficients.
  void inverse_transform(std::span<const std::int32_t> ids, MatrixView<const float> coefficients,
                         MatrixView<float> rows, unsigned threads = 1) const;

 private:
  struct LeadingAxes;

  template <class T>
  void transform_rows(MatrixView<const T> rows, std::span<std::int32_t> ids,
                      MatrixView<float> coefficients, unsigned threads) const;

  PartitionTree tree_;
  std::vector<std::int32_t> nodes_;
  std::shared_ptr<const LeadingAxes> leading_;
};

}  // namespace featpress
