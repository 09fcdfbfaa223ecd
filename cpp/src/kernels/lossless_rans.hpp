// Interleaved rANS for the lossless coders. docs/formats/lossless.md defines the decoder.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace featpress::kernels::lossless {

/// Symbols coded side by side, whatever the vector width.
constexpr std::size_t kLaneCount = 32;
/// States stay in [2¹⁶, 2³²). Encoding starts at the minimum, where decoding must end.
constexpr std::uint32_t kMinState = 1 << 16;
constexpr int kByteProbabilityBits = 12;

/// The lanes' states and their shared stack of 16-bit words, one per int32.
struct RansStack {
  alignas(64) std::uint32_t states[kLaneCount];
  std::int32_t* words;  ///< Has kLaneCount entries of padding on both sides.
  /// Negative once a decoder has run out of words, which stops it.
  std::ptrdiff_t word_count;
};

/// The slots [start, start + frequency) of a symbol.
[[gnu::always_inline]] constexpr std::uint32_t pack_interval(std::uint32_t start,
                                                             std::uint32_t frequency) {
  return start | frequency << 16;
}

/// A step is one symbol in each lane. Encoders run from the last step to the first.
struct RansKernels {
  /// Pushes `bytes` (step_count, kLaneCount), given the 256 `intervals` of the byte values.
  void (*push_bytes)(const std::uint8_t* bytes, std::size_t step_count,
                     const std::uint32_t* intervals, RansStack& stack);
  /// Pops them. `slots` holds value | (slot - start) << 8 | (frequency - 1) << 20 for each slot.
  void (*pop_bytes)(RansStack& stack, const std::uint32_t* slots, std::size_t step_count,
                    std::uint8_t* bytes);
  /// Pushes `intervals` (step_count, kLaneCount) of the slots [0, 2^probability_bits).
  void (*push_intervals)(const std::uint32_t* intervals, std::size_t step_count,
                         int probability_bits, RansStack& stack);

  static const RansKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels::lossless
