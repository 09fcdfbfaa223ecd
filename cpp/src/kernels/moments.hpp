#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Loops over scattered rows of floats or bytes, each given by a pointer.
///
/// Centred rows are packed into a block of column panels: panel p starts at p · panel_stride and
/// holds panel_width words of every line. A line is one row of floats, or two rows of bytes as
/// pairs of int16, which multiply exactly and twice as fast.
template <class T>
struct RowKernels {
  using Word = std::conditional_t<std::is_integral_v<T>, std::int32_t, float>;
  static constexpr std::size_t kRowsPerLine = std::is_integral_v<T> ? 2 : 1;

  /// Packs row - centre, for lines · kRowsPerLine rows. Padding columns are left alone.
  void (*pack_centred)(const T* const* rows, std::size_t lines, std::size_t n_features,
                       const T* centre, Word* block, std::size_t panel_stride);

  /// Adds one panel's column sums to `sums`. For floats, returns its largest magnitude.
  Word (*add_column_sums)(const Word* panel, std::size_t lines, double* sums);

  /// Adds weight · blockᵀ·block to the lower triangle of `scatter`, whose rows and columns are
  /// padded to `stride`, a whole number of panels. Some of the upper triangle is written too.
  void (*add_scatter)(const Word* block, std::size_t lines, std::size_t n_features,
                      std::size_t panel_stride, double weight, double* scatter, std::size_t stride);

  /// out[i] = (rows[i] - centre)·directions[i]. A row's result does not depend on the others.
  void (*coordinates)(const T* const* rows, std::size_t count, std::size_t n_features,
                      const float* centre, const float* const* directions, float* out);
};

struct MomentKernels {
  std::size_t panel_width;
  RowKernels<float> floats;
  RowKernels<std::uint8_t> bytes;

  static const MomentKernels baseline, avx2, avx512;
};

template <class T>
const RowKernels<T>& row_kernels() {
  if constexpr (std::is_integral_v<T>) {
    return active<MomentKernels>().bytes;
  } else {
    return active<MomentKernels>().floats;
  }
}

}  // namespace featpress::kernels
