#pragma once

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Columns in a panel of a packed matrix: one cache line, whatever the vector width.
template <class T>
constexpr std::size_t kPanelWidth = 64 / sizeof(T);

/// Terms are summed in order within blocks of this depth, and then the blocks in order.
constexpr std::size_t kDepthBlock = 256;

/// C = scale·A·B, or C += scale·A·B. A is (rows, depth) with any strides. B is the first `depth`
/// of `b_rows` rows, packed as [panel][b_rows][kPanelWidth] and padded with zeros.
template <class T>
struct Product {
  const T* a;
  std::size_t a_row_stride, a_depth_stride;
  const T* b;
  std::size_t b_rows;
  T* c;
  std::size_t c_stride;
  std::size_t rows, depth, cols;
  T scale;
  bool accumulate;
};

struct ProductKernels {
  void (*multiply_float)(const Product<float>&);
  void (*multiply_double)(const Product<double>&);

  static const ProductKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
