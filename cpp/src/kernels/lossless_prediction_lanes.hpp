// The arithmetic that the predictive coder and its fit share. Only kernel files include this.
#pragma once

#include "kernels/lossless_prediction.hpp"
#include "kernels/lossless_rans_lanes.hpp"

namespace featpress::kernels::lossless {
namespace {

using Shorts = Batch<std::int16_t>;
constexpr std::size_t kShortLanes = kLanes<std::int16_t>;

/// Writes the features of one vector of values. `boundary_sum` is the sum of a symbol's boundaries.
[[gnu::always_inline]] inline void store_features(Shorts boundary_sum, Shorts mean,
                                                  std::int16_t* features,
                                                  std::size_t feature_stride) {
  const Shorts value = boundary_sum << 2;
  const Shorts error = xsimd::abs((boundary_sum >> 1) - mean);
  store(features, value);
  store(features + feature_stride, high_product(value, value) << 1);
  store(features + 2 * feature_stride, xsimd::min(error, Shorts(2047)) << 4);
  store(features + 3 * feature_stride, high_product(value, mean << 3) << 1);
}

/// (256 + level % 256) << (level / 256), assembled as a float's exponent and mantissa.
[[gnu::always_inline]] inline Batch<float> get_inverse_scale(Ints level) {
  return xsimd::bitwise_cast<float>((level << 15) + ((127 + 8) << 23));
}

/// The standardized residual of `position`, in [0, kCellCount · kCellWidth].
[[gnu::always_inline]] inline Ints standardize_position(Ints position, Ints mean,
                                                        Ints inverse_scale) {
  const Ints residual = (((position - mean) * inverse_scale) >> 12) + kResidualOrigin;
  return xsimd::min(xsimd::max(residual, Ints(0)), Ints(kCellCount * kCellWidth));
}

}  // namespace
}  // namespace featpress::kernels::lossless
