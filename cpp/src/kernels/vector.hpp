// Element-wise loops on either side of the fixed-size code's transforms.
#pragma once

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Beyond every valid vector's values. It keeps rotations finite whatever a code's bytes are.
constexpr float kMaxVectorValue = 0x1p121F;

struct VectorKernels {
  /// Writes `count` values scaled to the norm `target_norm`, and then zeros up to `out_count`. Both
  /// counts are multiples of 16. Returns the scale.
  float (*normalize)(const float* values, std::size_t count, float target_norm, float* out,
                     std::size_t out_count);
  /// out = factor · values, clipped to ±kMaxVectorValue, plus `mean` unless that is null.
  void (*synthesize)(const float* values, std::size_t count, float factor, const float* mean,
                     float* out);
  /// values = max(values, bounds).
  void (*raise)(const float* bounds, std::size_t count, float* values);
  /// out = center + scale · values, computed in double and clipped to the finite floats. `out` may
  /// be `values`.
  void (*restore)(const float* values, std::size_t count, double scale, const double* center,
                  float* out);

  static const VectorKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
