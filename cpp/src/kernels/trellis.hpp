// Trellis-coded quantization, with one row per lane.
#pragma once

#include <cstdint>

#include "kernels/contexts.hpp"

namespace featpress::kernels {

/// Ungerboeck's one-dimensional code of 8 states, in feedback form. An even state quantizes to
/// even multiples of half the step, and an odd state to odd multiples or zero.
constexpr int kStateBits = 3;
constexpr int kOddStateTaps = 013 >> 1, kOddIndexTaps = 004 >> 1;

template <class Integer>
[[gnu::always_inline]] constexpr Integer get_next_state(Integer state, Integer index) {
  return (state >> 1) ^ (-(state & 1) & kOddStateTaps) ^ (-(index & 1) & kOddIndexTaps);
}

/// The quantizer tries a window of four consecutive multiples, from one below a magnitude's floor.
constexpr int kWindows = 64;
constexpr float kCostUnitsPerBit = 16;

struct TrellisKernels {
  /// The Viterbi search from the group's values times `scale` to its indices, for the least squared
  /// error plus `weight` times the bits. `weight` must be at most 0.5, and the magnitudes below
  /// 2²⁹. It reads all kMaxLanes lanes, so the unused ones must hold valid contexts and values too.
  /// `costs` is [level][window]: byte r is the cost of the window's multiple with remainder r
  /// modulo 4.
  void (*quantize)(const std::int32_t* costs, const LaneGroup&, float scale, float weight);

  static const TrellisKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
