// Products in 16-bit integers: twice the speed of float, from a matrix of half the size.
#pragma once

#include <cstddef>
#include <cstdint>

#include "featpress/matrix_view.hpp"
#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Rows are rounded to sixteenths, so one with a norm below the maximum cannot overflow an
/// orthogonal product.
constexpr float kShortRowScale = 16, kMaxShortRowNorm = 2000;
constexpr float kShortMatrixScale = 32767;
/// A panel's row is one cache line. A matrix has a multiple of four panels, the widest tile.
constexpr std::size_t kShortPanel = 16, kShortColumnMultiple = 4 * kShortPanel;

/// A word holds the entries of two consecutive rows, as [panel][word][kShortPanel columns].
struct ShortMatrix {
  const std::int32_t* words;
  std::size_t word_count, size;  ///< In a column, and in all.
};

struct ShortProductKernels {
  /// Writes the words of a ShortMatrix. `matrix` is padded with zeros to an even number of rows and
  /// to a multiple of kShortColumnMultiple columns, and its entries are at most 1 in magnitude.
  void (*round_matrix)(MatrixView<const float> matrix, std::int32_t* words);

  /// Rounds rows that are padded with zeros to whole 16s, and flags those whose norm is too large.
  void (*round)(MatrixView<const float> rows, MatrixView<std::int32_t> words, bool* overflows);

  /// out = scale · words · matrix, with rows of `out` padded to whole 16s. Prefetches
  /// `next_matrix`, a matrix of the same size.
  void (*multiply)(MatrixView<const std::int32_t> words, ShortMatrix matrix, float scale,
                   MatrixView<float> out, const std::int32_t* next_matrix);

  static const ShortProductKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
