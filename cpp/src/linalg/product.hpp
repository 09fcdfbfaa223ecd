// Matrix products in float or double, on the SIMD kernel.
#pragma once

#include <cstddef>
#include <type_traits>

#include "base/buffer.hpp"
#include "featpress/matrix_view.hpp"

namespace featpress {

/// A read-only operand: any matrix view, or its transposed().
template <class T>
struct Operand {
  const T* data;
  std::size_t rows, cols, row_stride, col_stride;

  template <class U>
  Operand(MatrixView<U> m)
      : data(m.data), rows(m.rows), cols(m.cols), row_stride(m.stride), col_stride(1) {}
};

template <class T>
Operand<std::remove_const_t<T>> transposed(MatrixView<T> matrix) {
  Operand<std::remove_const_t<T>> operand(matrix);
  std::swap(operand.rows, operand.cols);
  std::swap(operand.row_stride, operand.col_stride);
  return operand;
}

/// A right-hand operand copied into the kernel's layout, to be used many times.
template <class T>
class PackedMatrix {
 public:
  PackedMatrix() = default;
  explicit PackedMatrix(Operand<T> matrix) { pack(matrix); }

  /// Rounds each value to T as it packs.
  static PackedMatrix converted(Operand<double> matrix) {
    PackedMatrix packed;
    packed.pack(matrix);
    return packed;
  }

  std::size_t rows() const { return rows_; }
  std::size_t cols() const { return cols_; }
  const T* data() const { return panels_.data(); }

 private:
  template <class U>
  void pack(Operand<U> matrix);

  std::size_t rows_ = 0, cols_ = 0;
  Buffer<T> panels_;
};

/// Four partial sums, since one would incur the adder's latency on every element.
inline double dot(const double* a, const double* b, std::size_t n) {
  double sums[4] = {};
  std::size_t i = 0;
  for (; i + 4 <= n; i += 4) {
    for (std::size_t lane = 0; lane < 4; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < n; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

struct ProductOptions {
  double scale = 1;
  bool accumulate = false;  ///< Add to c instead of replacing it.
  unsigned threads = 1;
};

/// c = scale·a·b, with as many rows of b as a has columns, and as many columns as c has. The caller
/// checks the shapes. A row of c has the same bits in any batch.
template <class T>
void multiply(std::type_identity_t<Operand<T>> a, const PackedMatrix<T>& b, MatrixView<T> c,
              ProductOptions options = {});

/// The same, packing b a few megabytes at a time.
template <class T>
void multiply(std::type_identity_t<Operand<T>> a, std::type_identity_t<Operand<T>> b,
              MatrixView<T> c, ProductOptions options = {});

}  // namespace featpress
