// The loops of the fixed-size code: Viterbi search on a bit-shift trellis, and table decoding.
//
// A code is a bit string, most significant bit first. A coefficient's window is the last 8 or 10
// bits up to and including its own tail bits. With a window of 8 and 2 tail bits each:
//
//     ... 1 0 | 1 1 | 0 0 | 1 0 | 0 1 | 1 1 ...
//             [ window of j         ]
//                   [ window of j + 1     ]
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

constexpr int kShortWindow = 8, kLongWindow = 10;
constexpr int kMaxTailBits = 3;
/// The most steps in one search.
constexpr std::size_t kMaxTrellisSteps = 640;
/// Bytes that decoding may read before a code, where they must be 0, and after it.
constexpr std::size_t kCodeMargin = 16;

/// One coefficient. Window w costs (target - shape[w] · weight / 2¹⁵)² / 2¹⁵.
struct TrellisStep {
  const std::int16_t* shape;
  std::int16_t target;
  std::int16_t weight;     ///< Not negative.
  std::int32_t tail_bits;  ///< 1 to kMaxTailBits.
};

/// Consecutive coefficients with the same bit counts.
struct CodeRun {
  std::uint32_t first, count;
  std::uint32_t head_bits, tail_bits;
  std::uint32_t head_offset, tail_offset;  ///< Of the first coefficient, in bits.
  /// Of its values, which are by cell and then by window, or by cell alone without tail bits.
  std::int32_t table_offset;
};

struct FixedCodeKernels {
  /// Writes the windows of the cheapest path that continues from `previous_window`. `history` holds
  /// step_count << (window_bits - 1) elements.
  void (*search)(const TrellisStep* steps, std::size_t step_count, int window_bits,
                 std::uint32_t previous_window, std::uint16_t* history, std::uint16_t* windows);

  /// out[j] = deviations[j] · the value in `table` of coefficient j, for at least one run. The last
  /// three arrays have 16 more elements than there are coefficients; `indices` is scratch.
  void (*decode)(const CodeRun* runs, std::size_t run_count, int window_bits, const float* table,
                 const std::uint8_t* code, const float* deviations, std::int32_t* indices,
                 float* out);

  static const FixedCodeKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
