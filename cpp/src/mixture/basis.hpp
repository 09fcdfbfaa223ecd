// An orthonormal basis in at most half a byte per entry. Each leading axis is stored as a direction
// within the orthogonal complement of the earlier ones, and defines a Householder reflection, so
// the axes are exactly orthogonal for any stored integers. The remaining axes are the coordinate
// axes after those reflections, and take no space.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "featpress/matrix_view.hpp"
#include "kernels/basis.hpp"
#include "linalg/householder.hpp"

namespace featpress::mixture {

struct Basis {
  std::size_t n_features = 0;
  /// The number of stored directions, below n_features.
  std::size_t rank = 0;
  /// The number of leading directions that take 16 bits per value instead of 8.
  std::size_t fine_rank = 0;
  /// n_features values for the first axis, one fewer for the second, and so on.
  std::vector<std::int16_t> directions = {};
  /// The coordinate of each remaining axis: a permutation of 0 to n_features - rank - 1. Empty
  /// means descending order.
  std::vector<std::uint16_t> remainder_order = {};

  /// The number of values in the first `axis_count` directions.
  std::size_t count_values(std::size_t axis_count) const {
    return axis_count * (2 * n_features + 1 - axis_count) / 2;
  }
  /// The bytes that the first `axis_count` directions take in a model file.
  std::size_t count_bytes(std::size_t axis_count) const;
  /// For each axis, the coordinate of a reflected row that holds its coefficient.
  std::vector<std::uint16_t> list_coordinates() const;
  /// The reflections of directions [begin, end).
  BlockReflector make_reflector(std::size_t begin, std::size_t end,
                                BlockReflector::Order order) const;
};

/// The Basis::fine_rank that suits data with these descending `variances`, one per feature, if
/// variances below `water_variance` are not coded.
std::size_t choose_fine_rank(std::span<const double> variances, double water_variance = 0);

/// Rounds the next `count` rows of `axes` and appends them to `basis`. Row k of `axes` is axis k,
/// of any norm, after the reflections so far; the later rows are updated to keep that invariant.
/// Returns the new reflections.
BlockReflector append_axes(Basis& basis, MatrixView<float> axes, std::size_t count,
                           unsigned threads = 1);

/// A basis of full rank. `axes` (n, n) are orthonormal rows, with descending `variances`.
Basis round_basis(MatrixView<const float> axes, std::span<const double> variances);

/// A square matrix, padded with zeros to whole panels in both dimensions.
class PaddedMatrix {
 public:
  explicit PaddedMatrix(std::size_t size)
      : size_(size),
        stride_(round_up(size, kernels::kBasisPanel)),
        values_(stride_ * stride_, 0.0f) {}

  MatrixView<float> view() { return {values_.data(), size_, size_, stride_}; }
  MatrixView<const float> view() const { return {values_.data(), size_, size_, stride_}; }
  PaddedMatrix transpose() const;

 private:
  std::size_t size_, stride_;
  Buffer<float> values_;
};

/// The axes as columns, computed in T (float or double). Each leading axis is close to the one that
/// was rounded, or to its negative.
template <class T>
PaddedMatrix expand_basis(const Basis& basis);

}  // namespace featpress::mixture
