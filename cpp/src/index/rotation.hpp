#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "featpress/ortho_projection.hpp"
#include "index/compact_matrix.hpp"
#include "mixture/basis.hpp"

namespace featpress::ivf {

/// An orthogonal transform of vectors: none, a square matrix of principal axes, or a few leading
/// axes followed by a seeded rotation of the remainder. Vectors have fixed::pad_length() values.
class Rotation {
 public:
  Rotation() = default;
  explicit Rotation(CompactMatrix axes) : axes_(std::move(axes)) {}
  Rotation(mixture::Basis basis, std::uint64_t seed);

  void write(ByteWriter& writer) const;
  static Rotation read(ByteReader& reader, std::size_t dimension, std::uint64_t seed,
                       bool may_be_low_rank);
  std::size_t count_bytes() const;

  /// Returns the coefficients of `vector`: `out`, or `vector` itself if there is no transform.
  const float* apply(const float* vector, float* out) const;
  /// Turns coefficients back into a vector, in place.
  void invert(float* coefficients) const;

 private:
  std::vector<BlockReflector> make_reflectors(BlockReflector::Order order) const;

  CompactMatrix axes_;
  mixture::Basis basis_;
  std::vector<BlockReflector> forward_, inverse_;
  std::optional<OrthoProjection> remainder_;
};

}  // namespace featpress::ivf
