// The layout that the trellis quantizer and the rANS coder share: one row per SIMD lane, and for
// each coefficient a context that selects its probability table.
// docs/formats/codec.md defines what the decoder does, which must never change.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Rows coded in parallel. Two 512-bit vectors hide the latency of each other's table lookups.
constexpr std::size_t kMaxLanes = 32;

/// A level is a standard deviation on a scale of six per octave. Each of the first 28 has a table
/// per quantizer. A higher level uses one of the last six, and sends its low bits as bypass bits.
constexpr int kLevelsPerOctave = 6;
constexpr int kTableLevels = 28;
constexpr int kMaxBypassBits = 15;
constexpr int kTopLevel = kTableLevels - 1 + kLevelsPerOctave * kMaxBypassBits;

/// A context is negative for a coefficient that is not coded. Otherwise:
///
///     bit   31 .. 16     15 .. 8       7 .. 0
///         |     0     | bypass bits | table level |
[[gnu::always_inline]] inline auto get_level(auto context) { return context & 255; }
[[gnu::always_inline]] inline auto get_bypass_bits(auto context) { return (context >> 8) & 255; }

/// Coefficient k < coded_length of a lane has level max(levels[first + k] + offset, floor).
struct LaneSettings {
  alignas(64) std::int32_t first[kMaxLanes], offset[kMaxLanes], floor[kMaxLanes],
      coded_length[kMaxLanes];
};

/// Up to kMaxLanes rows. The last three arrays are [depth][kMaxLanes].
struct LaneGroup {
  std::size_t lanes, depth;
  const std::int32_t* coded_lengths;  ///< The number of coefficients that each lane codes.
  std::int32_t* contexts;
  float* values;          ///< In half steps.
  std::int32_t* indices;  ///< 2·index + quantizer.
};

struct ContextKernels {
  /// Fills the group's contexts, with its depth rounded up to a multiple of 4.
  void (*find_contexts)(const std::uint8_t* levels, const LaneSettings&, const LaneGroup&);

  static const ContextKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
