// Interleaved rANS for the indices of the trellis quantizer, with one row per lane.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/contexts.hpp"

namespace featpress::kernels {

/// Up to this many lanes are coded faster without vectors. A group then holds the rows of several
/// passes over the lanes, so that the quantizer's vectors are still full.
constexpr std::size_t kMaxScalarLanes = 4;

constexpr int kProbabilityBits = 11;
constexpr int kSlots = 1 << kProbabilityBits;
/// Symbols run from -32 to 31. The first indicates that the value is in the list of escapes.
constexpr int kSymbols = 64;
constexpr int kEscape = -kSymbols / 2;
/// A coder's state stays in [2¹⁵, 2³¹), so signed lanes hold it.
constexpr std::int32_t kMinCoderState = 1 << 15;

/// Table 2·level + quantizer, in the encoder's form and in the decoder's:
///
///     bit                   31 .. 26    25 .. 22      21 .. 11      10 .. 0
///     codes[symbol + 32]  |    0     | is_escaped |  frequency   |   start   |
///     slots[slot]         |  symbol  |  centroid  | slot - start | frequency |
struct RansTables {
  const std::int32_t* codes;  ///< [table][kSymbols]
  const std::int32_t* slots;  ///< [table][kSlots]; symbols and centroids are signed.
};

/// The encoder pushes 16-bit words and escapes, and the decoder pops them. Both may access
/// kCoderPadding entries on either side.
struct RansCoder {
  alignas(64) std::int32_t states[kMaxLanes];
  std::size_t lanes;
  std::int32_t* words;
  std::int32_t* escapes;
  std::ptrdiff_t word_count, escape_count;
  bool keeps_indices = false;  ///< Whether the decoder also writes the group's indices.
};
constexpr std::size_t kCoderPadding = 3 * kMaxLanes;

struct RansKernels {
  /// Pushes the group's indices, last first.
  void (*encode)(const RansTables&, const LaneGroup&, RansCoder&);

  /// Pops the indices, and writes their dequantized values; the trellis state selects each table.
  /// Stops, with a negative count, if the words or escapes are exhausted.
  void (*decode)(const RansTables&, const LaneGroup&, RansCoder&);

  static const RansKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
