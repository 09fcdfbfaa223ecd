// The loops of local binary patterns. They treat a band of image rows as one long row, so narrow
// images have no more loop tails than wide ones; the codes that straddle two rows are never read.
#pragma once

#include <cstddef>
#include <cstdint>

namespace featpress::kernels {

/// Pattern loops read and write up to this many elements past the end.
inline constexpr std::size_t kLbpOverrun = 64;
inline constexpr int kLbpDigitBits = 12;

/// One neighbour on the circle: a bilinear blend of up to four pixels.
struct LbpTap {
  std::ptrdiff_t row, col;  ///< Of the top left pixel, from the centre.
  /// The weights of the two rows and the two columns: integers that sum to 10⁵, times 2⁻¹⁷.
  double top, bottom, left, right;
  /// The four products of those integers, in three digits, lowest first. Each word holds a digit
  /// of the left pixel's weight in its low half, and of the right pixel's in its high half.
  std::int32_t top_digits[3], bottom_digits[3];
};

/// `count` consecutive centres in a band whose rows are `pitch` apart.
struct LbpRun {
  const LbpTap* taps;
  std::size_t n_taps;
  std::ptrdiff_t pitch;
  std::size_t count;
  std::uint32_t* patterns;
};

struct LbpKernels {
  /// Eight points at radius 1, on 8-bit pixels.
  void (*to_shorts)(const std::uint8_t* pixels, std::size_t count, std::int16_t* out);
  void (*patterns_8_1)(const std::int16_t* centres, const LbpRun& run);

  /// Any circle, on 8-bit pixels. A pair holds a pixel and, in its high half, the next one.
  void (*to_pairs)(const std::uint8_t* pixels, std::size_t count, std::int32_t* out);
  void (*patterns_of_pairs)(const std::int32_t* centres, const LbpRun& run);

  /// Any circle, on deeper pixels.
  void (*uint16_to_doubles)(const std::uint16_t* pixels, std::size_t count, double* out);
  void (*float_to_doubles)(const float* pixels, std::size_t count, double* out);
  void (*double_to_doubles)(const double* pixels, std::size_t count, double* out);
  void (*patterns_of_doubles)(const double* centres, const LbpRun& run);

  /// Each turns the run's patterns into codes, in place.
  void (*map_ror)(const LbpRun& run);
  void (*map_uniform)(const LbpRun& run);
  void (*map_nri_uniform)(const LbpRun& run);

  /// Adds 1 to counts[offsets[i] + codes[i]].
  void (*tally)(const std::uint32_t* codes, const std::uint32_t* offsets, std::size_t count,
                std::uint32_t* counts);
  /// out = counts · scale, or its square root.
  void (*weigh)(const std::uint32_t* counts, std::size_t count, float scale, bool root, float* out);

  static const LbpKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
