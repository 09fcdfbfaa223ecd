#include "linalg/product.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/product.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

template <class T>
Operand<T> get_block(Operand<T> matrix, std::size_t row, std::size_t rows, std::size_t col,
                     std::size_t cols) {
  matrix.data += row * matrix.row_stride + col * matrix.col_stride;
  matrix.rows = std::min(rows, matrix.rows - row);
  matrix.cols = std::min(cols, matrix.cols - col);
  return matrix;
}

void run_product(const kernels::Product<float>& product) {
  kernels::active<kernels::ProductKernels>().multiply_float(product);
}

void run_product(const kernels::Product<double>& product) {
  kernels::active<kernels::ProductKernels>().multiply_double(product);
}

}  // namespace

template <class T>
template <class U>
void PackedMatrix<T>::pack(Operand<U> matrix) {
  constexpr std::size_t kWidth = kernels::kPanelWidth<T>;
  rows_ = matrix.rows;
  cols_ = matrix.cols;
  panels_.resize(rows_ * round_up(cols_, kWidth));
  T* line = panels_.data();
  for (std::size_t first = 0; first < cols_; first += kWidth) {
    const std::size_t width = std::min(kWidth, cols_ - first);
    for (std::size_t k = 0; k < rows_; ++k, line += kWidth) {
      const U* from = matrix.data + k * matrix.row_stride + first * matrix.col_stride;
      if (width == kWidth && matrix.col_stride == 1) {
        T values[kWidth];
        for (std::size_t j = 0; j < kWidth; ++j) values[j] = static_cast<T>(from[j]);
        std::memcpy(line, values, sizeof values);
      } else if (width == kWidth) {
        for (std::size_t j = 0; j < kWidth; ++j)
          line[j] = static_cast<T>(from[j * matrix.col_stride]);
      } else {
        for (std::size_t j = 0; j < kWidth; ++j) {
          line[j] = j < width ? static_cast<T>(from[j * matrix.col_stride]) : 0;
        }
      }
    }
  }
}

template <class T>
void multiply(std::type_identity_t<Operand<T>> a, const PackedMatrix<T>& b, MatrixView<T> c,
              ProductOptions options) {
  // 96 rows amortize reading b from memory; a small b gets more, to amortize starting a thread.
  constexpr std::size_t kRows = 96, kMultiplies = 1 << 23;
  const std::size_t grain = kRows * (1 + kMultiplies / (kRows * b.rows() * b.cols() + 1));
  parallel_for(c.rows, grain, options.threads, [&](std::size_t begin, std::size_t end) {
    run_product(kernels::Product<T>{a.data + begin * a.row_stride, a.row_stride, a.col_stride,
                                    b.data(), b.rows(), c.row(begin), c.stride, end - begin, a.cols,
                                    c.cols, static_cast<T>(options.scale), options.accumulate});
  });
}

template <class T>
void multiply(std::type_identity_t<Operand<T>> a, std::type_identity_t<Operand<T>> b,
              MatrixView<T> c, ProductOptions options) {
  constexpr std::size_t kDepth = 512, kCols = 1024;
  for (std::size_t k = 0; k == 0 || k < b.rows; k += kDepth, options.accumulate = true) {
    for (std::size_t col = 0; col < b.cols; col += kCols) {
      poll_interrupt();
      const PackedMatrix<T> packed(get_block(b, k, kDepth, col, kCols));
      multiply<T>(get_block(a, 0, a.rows, k, kDepth), packed, c.columns(col, col + packed.cols()),
                  options);
    }
  }
}

template void PackedMatrix<float>::pack(Operand<float>);
template void PackedMatrix<float>::pack(Operand<double>);
template void PackedMatrix<double>::pack(Operand<double>);
template void multiply<float>(Operand<float>, const PackedMatrix<float>&, MatrixView<float>,
                              ProductOptions);
template void multiply<double>(Operand<double>, const PackedMatrix<double>&, MatrixView<double>,
                               ProductOptions);
template void multiply<float>(Operand<float>, Operand<float>, MatrixView<float>, ProductOptions);
template void multiply<double>(Operand<double>, Operand<double>, MatrixView<double>,
                               ProductOptions);

}  // namespace featpress
