// Conversions between stored element types and floating point, and reductions over one row.
// The conversions give the same bits on every instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "featpress/element_type.hpp"

namespace featpress::kernels {

struct RowMagnitude {
  double squared_norm;
  double max_deviation;  ///< The largest |value - center|.
};

struct ElementKernels {
  /// Converts `count` elements of `type` at `source`, which need not be aligned.
  void (*load)(ElementType type, const std::uint8_t* source, std::size_t count, double* values);

  /// Rounds `count` values to the nearest finite element of `type`, ties to even.
  void (*store_floats)(ElementType type, const float* values, std::size_t count,
                       std::uint8_t* destination);
  void (*store_doubles)(ElementType type, const double* values, std::size_t count,
                        std::uint8_t* destination);

  RowMagnitude (*measure)(const double* row, const double* centers, std::size_t count);
  double (*compute_squared_distance)(const double* first, const double* second, std::size_t count);

  static const ElementKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
