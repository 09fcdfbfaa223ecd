// The operations of the lossless kernels that xsimd and intrinsics.hpp lack.
#pragma once

#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

/// The four bytes at each &table[index], which may run past that element: pad the table.
template <class T>
[[gnu::always_inline]] inline Batch<std::int32_t> gather_words(const T* table,
                                                               Batch<std::int32_t> indices) {
#if defined(__AVX512BW__)
  return _mm512_i32gather_epi32(indices, table, sizeof(T));
#elif defined(__AVX2__)
  return _mm256_i32gather_epi32(reinterpret_cast<const int*>(table), indices, sizeof(T));
#else
  std::int32_t lanes[4];
  store(lanes, indices);
  for (std::int32_t& lane : lanes) __builtin_memcpy(&lane, table + lane, sizeof lane);
  return {lanes[0], lanes[1], lanes[2], lanes[3]};
#endif
}

/// kLanes<int32> values, sign-extended.
[[gnu::always_inline]] inline Batch<std::int32_t> load_sign_extended(const std::int16_t* from) {
#if defined(__AVX512BW__)
  return _mm512_cvtepi16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
  return _mm256_cvtepi16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#elif defined(__x86_64__)
  const __m128i values = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
  return _mm_srai_epi32(_mm_unpacklo_epi16(values, values), 16);
#else
  return vmovl_s16(vld1_s16(from));
#endif
}

/// The lanes of `low` and then of `high`, all of which must fit in int16.
[[gnu::always_inline]] inline Batch<std::int16_t> pack_halves(Batch<std::int32_t> low,
                                                              Batch<std::int32_t> high) {
#if defined(__AVX512BW__)
  return _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtepi32_epi16(low)),
                            _mm512_cvtepi32_epi16(high), 1);
#elif defined(__AVX2__)
  return _mm256_permute4x64_epi64(_mm256_packs_epi32(low, high), 0xD8);
#elif defined(__x86_64__)
  return _mm_packs_epi32(low, high);
#else
  return vmovn_high_s32(vmovn_s32(low), high);
#endif
}

/// A load that GCC cannot repeat as a memory operand of each instruction that uses it.
template <class T>
[[gnu::always_inline]] inline Batch<T> load_once(const T* from) {
  Batch<T> values = load(from);
#if defined(__AVX2__)
  asm("" : "+v"(values.data));
#endif
  return values;
}

/// The correctly rounded quotient. On NEON, xsimd's operator multiplies by an estimated reciprocal.
[[gnu::always_inline]] inline Batch<float> divide_rounded(Batch<float> dividend,
                                                          Batch<float> divisor) {
  return dividend.data / divisor.data;
}

/// The low 32 bits of a·b. Without SSE4.1, xsimd multiplies as int, whose overflow is undefined.
[[gnu::always_inline]] inline Batch<std::int32_t> multiply_wrapping(Batch<std::int32_t> a,
                                                                    Batch<std::int32_t> b) {
  using Unsigned [[gnu::vector_size(sizeof a)]] = std::uint32_t;
  return (Batch<std::int32_t>::register_type)((Unsigned)a.data * (Unsigned)b.data);
}

/// Shifts in zeros, whatever the sign.
[[gnu::always_inline]] inline Batch<std::int32_t> shift_right_logical(Batch<std::int32_t> values,
                                                                      int bit_count) {
  return xsimd::bitwise_cast<std::int32_t>(xsimd::bitwise_cast<std::uint32_t>(values) >> bit_count);
}

}  // namespace
}  // namespace featpress::kernels
