#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/lazy.hpp"
#include "linalg/product.hpp"
#include "mixture/basis.hpp"

namespace featpress::mixture {

/// One direction of a basis, applied to rows that are scaled so that an error of 1/32 is
/// negligible.
///
/// A few hundred float matrices would not stay in any cache, so rows are multiplied by 16-bit ones;
/// only rows whose norm would overflow that product use floats. A basis of low rank is applied as
/// reflections instead, and never expanded. Each form is built on first use.
class Transform {
 public:
  static constexpr std::size_t kMaxRows = 192;
  enum class Direction : std::uint8_t { forward, inverse };

  /// `basis` must outlive this.
  Transform(const Basis& basis, Direction direction) : basis_(basis), direction_(direction) {}

  /// Builds the 16-bit matrix from expand_basis()'s result, for a caller that already has it.
  void prepare(const PaddedMatrix& axes) const;

  /// out = scale · rows · matrix, for at most kMaxRows rows, which may omit trailing zeros.
  /// Both are padded with zeros to whole 16s. A row's result does not depend on the others.
  /// The matrix of `next` is prefetched.
  void apply(MatrixView<const float> rows, MatrixView<float> out, double scale,
             const Transform& next, Buffer<std::int32_t>& scratch) const;

 private:
  struct FactoredForm {
    std::vector<std::uint16_t> coordinates;
    std::vector<BlockReflector> reflectors;  ///< In the order in which they are applied.
  };

  bool is_factored() const;
  FactoredForm make_factored_form() const;
  void apply_factored(MatrixView<const float> rows, MatrixView<float> out, float scale) const;
  Buffer<std::int32_t> round_matrix(const PaddedMatrix& axes) const;
  const Buffer<std::int32_t>& get_short_matrix() const;
  const PackedMatrix<float>& get_float_matrix() const;

  const Basis& basis_;
  Direction direction_;
  Lazy<Buffer<std::int32_t>> short_matrix_;
  Lazy<PackedMatrix<float>> float_matrix_;
  Lazy<FactoredForm> factored_form_;
};

}  // namespace featpress::mixture
