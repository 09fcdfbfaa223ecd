#pragma once

#include <cstddef>
#include <cstdint>

#include "featpress/matrix_view.hpp"
#include "linalg/product.hpp"

namespace featpress {

/// A product of Householder reflections I - v·vᵀ in compact WY form, so that applying it takes two
/// matrix products.
class BlockReflector {
 public:
  /// The block size at which the products are efficient and the setup is still negligible.
  static constexpr std::size_t kBlockSize = 64;

  /// Which row of `vectors` is applied first. Each order is the inverse of the other.
  enum class Order : std::uint8_t { first_to_last, last_to_first };

  /// Each row of `vectors` is one v, of squared norm 2 or 0.
  BlockReflector(MatrixView<const float> vectors, Order order);

  /// Reflects the first `vectors.cols` columns of `rows` in place. A row's result does not depend
  /// on the other rows.
  void apply(MatrixView<float> rows, unsigned threads = 1) const;

 private:
  PackedMatrix<float> vectors_, updates_;
};

}  // namespace featpress
