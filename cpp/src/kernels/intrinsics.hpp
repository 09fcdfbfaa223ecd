// The few operations that xsimd lacks, each with a portable form. No other file uses intrinsics.
#pragma once

#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

/// kLanes<int32> bytes, zero-extended.
[[gnu::always_inline]] inline Batch<std::int32_t> load_widened(const std::uint8_t* from) {
#if defined(__AVX512BW__)
  return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#elif defined(__AVX2__)
  return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
#else
  return {from[0], from[1], from[2], from[3]};
#endif
}

/// Writes the low bits of each lane as a `Narrow`.
template <class Narrow>
[[gnu::always_inline]] inline void store_narrowed(void* to, Batch<std::int32_t> values) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  values &= (1 << 8 * sizeof(Narrow)) - 1;
  __m128i packed =
      _mm_packus_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
  if constexpr (sizeof(Narrow) == 1) packed = _mm_packus_epi16(packed, packed);
#else
  using Wide [[gnu::vector_size(sizeof values)]] = std::int32_t;
  using Packed [[gnu::vector_size(kLanes<std::int32_t> * sizeof(Narrow))]] = Narrow;
  const Packed packed = __builtin_convertvector((Wide)values.data, Packed);
#endif
  __builtin_memcpy(to, &packed, kLanes<std::int32_t> * sizeof(Narrow));
}

/// kLanes<float> values as floats.
[[gnu::always_inline]] inline Batch<float> load_floats(const float* from) { return load(from); }
[[gnu::always_inline]] inline Batch<float> load_floats(const std::uint8_t* from) {
  return xsimd::to_float(load_widened(from));
}

/// sum[i] + a[2i]·b[2i] + a[2i + 1]·b[2i + 1], wrapping.
[[gnu::always_inline]] inline Batch<std::int32_t> add_pair_products(Batch<std::int32_t> sum,
                                                                    Batch<std::int16_t> a,
                                                                    Batch<std::int16_t> b) {
  // Around the AVX intrinsics, GCC 12 copies or spills each sum at every iteration.
#if defined(__AVX512BW__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
  return sum;
#elif defined(__AVX2__)
  asm("vpaddd %1, %0, %0" : "+x"(sum.data) : "x"(_mm256_madd_epi16(a, b)));
  return sum;
#elif defined(__x86_64__)
  return _mm_add_epi32(sum, _mm_madd_epi16(a, b));
#else
  const int32x4_t low = vmull_s16(vget_low_s16(a), vget_low_s16(b));
  return vaddq_s32(sum, vpaddq_s32(low, vmull_high_s16(a, b)));
#endif
}

/// kLanes<double> values as doubles.
[[gnu::always_inline]] inline Batch<double> load_doubles(const double* from) { return load(from); }

[[gnu::always_inline]] inline Batch<double> load_doubles(const float* from) {
#if defined(__AVX512BW__)
  return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return {double{from[0]}, double{from[1]}};
#endif
}

[[gnu::always_inline]] inline Batch<double> load_doubles(const std::uint8_t* from) {
#if defined(__AVX512BW__)
  return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_loadu_si64(from)));
#elif defined(__AVX2__)
  std::int32_t bytes;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(bytes)));
#else
  return {static_cast<double>(from[0]), static_cast<double>(from[1])};
#endif
}

/// Integers in a 32-bit lane of add_word_products: four bytes with VNNI, else two int16.
#if defined(__AVX512BW__)
[[maybe_unused]] constexpr std::size_t kIntegersPerWord = 4;
#else
[[maybe_unused]] constexpr std::size_t kIntegersPerWord = 2;
#endif

/// Adds to each lane the dot product of the integers packed in `a` and `b`, wrapping. They are
/// signed, except that bytes of `a` are unsigned.
[[gnu::always_inline]] inline Batch<std::int32_t> add_word_products(Batch<std::int32_t> sum,
                                                                    Batch<std::int32_t> a,
                                                                    Batch<std::int32_t> b) {
#if defined(__AVX512BW__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
  return sum;
#else
  return add_pair_products(sum, xsimd::bitwise_cast<std::int16_t>(a),
                           xsimd::bitwise_cast<std::int16_t>(b));
#endif
}

/// Without VNNI, AVX2 multiplies bytes at full speed only into sums of 16 bits.
#if defined(__AVX2__) && !defined(__AVX512BW__)
[[maybe_unused]] constexpr bool kHasShortSums = true;
#else
[[maybe_unused]] constexpr bool kHasShortSums = false;
#endif

/// add_word_products(), or with short sums this: each half of a lane adds the products of its own
/// two bytes, wrapping. Bytes of `a` are unsigned, and those of `b` at most 64 in magnitude.
[[gnu::always_inline]] inline Batch<std::int32_t> add_small_products(Batch<std::int32_t> sum,
                                                                     Batch<std::int32_t> a,
                                                                     Batch<std::int32_t> b) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  asm("vpaddw %1, %0, %0" : "+x"(sum.data) : "x"(_mm256_maddubs_epi16(a, b)));
  return sum;
#else
  return add_word_products(sum, a, b);
#endif
}

/// The sum of the two signed 16-bit halves of each lane.
[[gnu::always_inline]] inline Batch<std::int32_t> add_halves(Batch<std::int32_t> pairs) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#else
  return (pairs << 16 >> 16) + (pairs >> 16);
#endif
}

/// floor(a·b / 2¹⁶), lane by lane.
[[gnu::always_inline]] inline Batch<std::int16_t> high_product(Batch<std::int16_t> a,
                                                               Batch<std::int16_t> b) {
#if defined(__AVX512BW__)
  return _mm512_mulhi_epi16(a, b);
#elif defined(__AVX2__)
  return _mm256_mulhi_epi16(a, b);
#elif defined(__x86_64__)
  return _mm_mulhi_epi16(a, b);
#else
  return vcombine_s16(vshrn_n_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), 16),
                      vshrn_n_s32(vmull_high_s16(a, b), 16));
#endif
}

/// For each set of lanes, a vector with -magnitude in those lanes and magnitude in the others.
template <class T>
struct SignTable {
  alignas(32) T signs[1 << kLanes<T>][kLanes<T>];

  constexpr explicit SignTable(T magnitude) {
    for (std::size_t bits = 0; bits < 1 << kLanes<T>; ++bits) {
      for (std::size_t i = 0; i < kLanes<T>; ++i)
        signs[bits][i] = bits >> i & 1 ? -magnitude : magnitude;
    }
  }
};

/// The default `Scale` of flip_signs().
struct UnitScale {
  static constexpr double kScale = 1;
};

template <class T, class Scale>
constexpr SignTable<T> kSignTable(static_cast<T>(Scale::kScale));

#if !defined(__AVX512BW__)
/// The entry of kSignTable for the lanes from bit `first` of `bits` on.
template <class T, class Scale>
[[gnu::always_inline]] inline Batch<T> load_signs(const void* bits, std::size_t first) {
  const std::uint8_t byte = static_cast<const std::uint8_t*>(bits)[first / 8];
  return load(kSignTable<T, Scale>.signs[(byte >> first % 8) % (1 << kLanes<T>)]);
}
#endif

/// Negates lane i where bit `first` + i of `bits` is set; `first` is a multiple of the lanes.
/// Also multiplies every lane by Scale::kScale, which is free without AVX-512.
template <class Scale = UnitScale, class T>
[[gnu::always_inline]] inline Batch<T> flip_signs(Batch<T> values, const void* bits,
                                                  std::size_t first) {
#if defined(__AVX512BW__)
  const auto* byte = static_cast<const std::uint8_t*>(bits) + first / 8;
  if constexpr (Scale::kScale != 1) values *= static_cast<T>(Scale::kScale);
  if constexpr (sizeof(T) == 4) {
    __mmask16 mask;
    __builtin_memcpy(&mask, byte, sizeof mask);
    return _mm512_mask_xor_ps(values, mask, values, _mm512_set1_ps(-0.0f));
  } else {
    return _mm512_mask_xor_pd(values, *byte, values, _mm512_set1_pd(-0.0));
  }
#else
  return values * load_signs<T, Scale>(bits, first);
#endif
}

/// sum + flip_signs(values, bits, first), in one operation where the signs come from a table.
template <class T>
[[gnu::always_inline]] inline Batch<T> add_with_signs(Batch<T> sum, Batch<T> values,
                                                      const void* bits, std::size_t first) {
#if defined(__AVX512BW__)
  return sum + flip_signs(values, bits, first);
#else
  return xsimd::fma(values, load_signs<T, UnitScale>(bits, first), sum);
#endif
}

using LaneMask = Batch<std::int32_t>::batch_bool_type;

/// table[indices], lane by lane.
[[gnu::always_inline]] inline Batch<std::int32_t> gather(const std::int32_t* table,
                                                         Batch<std::int32_t> indices) {
#if defined(__AVX2__)
  return Batch<std::int32_t>::gather(table, indices);
#else
  std::int32_t at[4];
  store(at, indices);
  for (std::int32_t& lane : at) __builtin_memcpy(&lane, table + lane, sizeof lane);
  return {at[0], at[1], at[2], at[3]};
#endif
}

/// Sets `bits` in the selected lanes.
[[gnu::always_inline]] inline Batch<std::int32_t> set_where(LaneMask selected,
                                                            Batch<std::int32_t> values,
                                                            std::int32_t bits) {
#if defined(__AVX512BW__)
  return _mm512_mask_or_epi32(values, selected.data, values, _mm512_set1_epi32(bits));
#else
  return values | (xsimd::bitwise_cast(selected) & bits);
#endif
}

[[gnu::always_inline]] inline int count_selected(LaneMask selected) {
  return __builtin_popcountll(bits_of(selected));
}

#if defined(__AVX2__) && !defined(__AVX512BW__)
/// For each set of eight lanes, the permutations that pack them together and spread them again.
struct SelectionTable {
  std::uint8_t packing[256][8], spreading[256][8];

  constexpr SelectionTable() : packing{}, spreading{} {
    for (int bits = 0; bits < 256; ++bits) {
      for (std::uint8_t lane = 0, count = 0; lane < 8; ++lane) {
        spreading[bits][lane] = count;
        if (bits >> lane & 1) packing[bits][count++] = lane;
      }
    }
  }
};
[[maybe_unused]] constexpr SelectionTable kSelections;
#endif

/// Writes the selected lanes in order and returns their number, but may write a whole vector.
[[gnu::always_inline]] inline int store_selected(std::int32_t* to, Batch<std::int32_t> values,
                                                 LaneMask selected) {
#if defined(__AVX512BW__)
  _mm512_storeu_si512(to, _mm512_mask_compress_epi32(values, selected.data, values));
#elif defined(__AVX2__)
  store<std::int32_t>(
      to, _mm256_permutevar8x32_epi32(values, load_widened(kSelections.packing[selected.mask()])));
#else
  std::int32_t lanes[4];
  store(lanes, values);
  for (std::size_t i = 0, bits = selected.mask(); i < 4; to += bits >> i++ & 1) *to = lanes[i];
#endif
  return count_selected(selected);
}

/// Gives consecutive values to the selected lanes, and anything to the others. Reads a vector.
[[gnu::always_inline]] inline Batch<std::int32_t> load_selected(const std::int32_t* from,
                                                                LaneMask selected) {
#if defined(__AVX512BW__)
  return _mm512_mask_expand_epi32(load(from), selected.data, load(from));
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_epi32(load(from),
                                     load_widened(kSelections.spreading[selected.mask()]));
#else
  const auto bits = selected.mask();
  const auto second = bits & 1, third = second + (bits >> 1 & 1);
  return {from[0], from[second], from[third], from[third + (bits >> 2 & 1)]};
#endif
}

}  // namespace
}  // namespace featpress::kernels
