// The codec's loops on either side of its transforms. Rows of scratch are padded to 16 values.
#pragma once

#include <cstddef>
#include <cstdint>

#include "featpress/matrix_view.hpp"
#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Empty by default.
struct ValueRange {
  float lowest = __FLT_MAX__, highest = -__FLT_MAX__;
};

/// A value x is coded as the y for which x = y · (slope + bend · |y|), so that small values are
/// kept more finely than large ones.
struct Compander {
  float slope = 1, bend = 0;
};

template <class T>
struct CenterCalls {
  /// out[i] = (compand(rows[order[i]]) - mean) · scale. Extends `range` to include those rows'
  /// values.
  void (*center)(MatrixView<const T> rows, const std::uint32_t* order, Compander, const float* mean,
                 float scale, MatrixView<float> out, ValueRange& range);
};

/// A row may take its cluster's deviations scaled by one of this many factors.
constexpr std::size_t kScales = 8;

/// Gaussian models of one cluster's coefficients, in nats. Under scale s, coefficient k costs its
/// square times min(precisions[k] · factors[s], max_precision), and the row costs[s] on top.
struct ScaleModels {
  const float* precisions;
  float factors[kScales], costs[kScales];
  std::uint32_t coded_lengths[kScales];  ///< The number of coefficients that would be coded.
  float max_precision;
};

struct ScaleChoice {
  std::uint32_t scale;  ///< The scale with the lowest cost.
  float cost, energy, uncoded_energy;
};

/// Decoded values gain Σ weights[i] · max(knots[i] - value, 0), are expanded, and are then clipped.
constexpr std::size_t kKnots = 8;
struct Postprocessing {
  bool has_curve;
  float knots[kKnots], weights[kKnots];
  Compander compander;
  ValueRange range;
};

struct CoefficientKernels : CenterCalls<float>, CenterCalls<std::uint8_t> {
  void (*choose_scales)(const ScaleModels&, MatrixView<const float> rows, ScaleChoice* out);

  /// Multiplies each column by its factor.
  void (*scale_columns)(MatrixView<float> rows, const float* factors);

  /// With rows and columns rounded up to 16.
  void (*transpose)(MatrixView<const float> from, float* to, std::size_t to_stride);

  /// out[i] = postprocess(rows[i] + mean).
  void (*postprocess)(const Postprocessing&, MatrixView<const float> rows, const float* mean,
                      float* const* out);

  static const CoefficientKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
