// Products of one vector with a row-major matrix of bytes or floats.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Vectors are padded with zeros to a multiple of this many values, and matrices to a multiple of
/// kRowPadding rows followed by kVectorPadding elements.
constexpr std::size_t kVectorPadding = 64, kRowPadding = 16;
/// The most columns of a byte matrix, which keeps its integer sums within 32 bits.
constexpr std::size_t kMaxByteColumns = 4096;
/// The byte that stands for 0.
constexpr std::uint8_t kZeroByte = 128;

/// Entry (i, j) is scales[i] times the float, or times the byte less kZeroByte.
template <class T>
struct RowMatrix {
  const T* values;
  const float* scales;
  std::size_t rows;
  std::size_t stride;  ///< A multiple of 16; the padding stands for 0.
};

struct VectorProducts {
  float dot;           ///< Of both vectors.
  float squared_norm;  ///< Of the second.
};

template <class T>
struct RowMatrixCalls {
  /// out[i] = biases[i] + factor · (row i · vector), padded to kRowPadding; `biases` may be null.
  /// With `approximate`, a byte matrix may round the vector to 7 bits instead of 14.
  void (*multiply)(const RowMatrix<T>& matrix, const float* vector, float factor,
                   const float* biases, bool approximate, float* out);
  /// out = the sum of vector[i] · row i.
  void (*multiply_transposed)(const RowMatrix<T>& matrix, const float* vector, float* out);
  /// out = vector + factor · row. Returns its squared norm.
  float (*add_row)(const RowMatrix<T>& matrix, std::size_t row, float factor, const float* vector,
                   float* out);
  float (*dot_row)(const RowMatrix<T>& matrix, std::size_t row, const float* vector);
};

struct RowMatrixKernels : RowMatrixCalls<std::uint8_t>, RowMatrixCalls<float> {
  /// Over `count` values, a multiple of 16.
  VectorProducts (*compute_products)(const float* first, const float* second, std::size_t count);

  static const RowMatrixKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
