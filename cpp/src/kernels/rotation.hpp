// The last stage of the fast projection: rotate a vector by small random steps, then sample it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "featpress/matrix_view.hpp"
#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// The values that move together: a cache line of floats.
constexpr std::size_t kPiece = 16;

/// A step flips the signs of `radix` pieces and mixes them by an orthogonal, nearly flat matrix.
struct Rotation {
  std::size_t length, n_components;
  std::size_t radix;  ///< 4 or 16.
  std::size_t steps;
  const std::uint32_t* starts;   ///< (steps, radix): where each piece begins.
  const std::uint16_t* signs;    ///< (steps, radix): one bit for each value.
  const std::uint32_t* sampled;  ///< Where each piece of the output is taken from.
};

/// Aligned space for `rows` rows of the rotation's length, `stride` apart.
template <class T>
struct Tile {
  T* data;
  std::size_t rows, stride;
};

/// Both return whether every result is finite. `scales`, unless null, weighs the long side.
template <class T>
struct RotationCalls {
  bool (*forward)(const Rotation&, const T* scales, MatrixView<const T> x, MatrixView<T> y,
                  Tile<T> tile);
  bool (*adjoint)(const Rotation&, const T* scales, MatrixView<const T> y, MatrixView<T> x,
                  Tile<T> tile);
  /// forward() is fastest on tiles that hold a multiple of this many rows.
  std::size_t tile_row_multiple;
};

struct RotationKernels : RotationCalls<float>, RotationCalls<double> {
  static const RotationKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
