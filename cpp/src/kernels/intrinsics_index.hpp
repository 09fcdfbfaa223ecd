// The operations that fixed-size codes and the index need beyond intrinsics.hpp.
#pragma once

#include "kernels/intrinsics.hpp"

namespace featpress::kernels {
namespace {

using ByteBatch = Batch<std::uint8_t>;
using CostBatch = Batch<std::uint16_t>;

template <class T>
[[gnu::always_inline]] inline T read_unaligned(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

/// 0, 1, 2, ... in the lanes.
[[gnu::always_inline]] inline Batch<std::int32_t> get_lane_indices() {
  static constexpr std::int32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kIndices);
}

/// table[index] for each lane, from a table of 16 bytes. An index is below 16, or 128 to give 0.
[[gnu::always_inline]] inline ByteBatch look_up_bytes(const void* table, ByteBatch indices) {
#if defined(__AVX512BW__)
  return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(read_unaligned<__m128i>(table)), indices);
#elif defined(__AVX2__)
  return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read_unaligned<__m128i>(table)), indices);
#elif defined(__aarch64__)
  return vqtbl1q_u8(vld1q_u8(static_cast<const std::uint8_t*>(table)), indices);
#else
  std::uint8_t lanes[16];  // SSE2 has no byte shuffle.
  store(lanes, indices);
  for (std::uint8_t& lane : lanes)
    lane = lane & 128 ? 0 : static_cast<const std::uint8_t*>(table)[lane & 15];
  return load(lanes);
#endif
}

/// from[i >> Shift] in lane i, for Shift from 1 to 3. May read a whole vector.
template <int Shift>
[[gnu::always_inline]] inline CostBatch load_repeated(const std::uint16_t* from) {
#if defined(__AVX2__)
  struct Pattern {
    std::uint16_t lanes[CostBatch::size];
  };
  static constexpr Pattern kPattern = [] {
    Pattern pattern{};
    for (std::size_t i = 0; i < CostBatch::size; ++i)  // An element index, or its two byte indices.
      pattern.lanes[i] = CostBatch::size == 32 ? i >> Shift : (i >> Shift) * 0x202 + 0x100;
    return pattern;
  }();
#endif
  // The loads are no wider than needed, so that they never span two recent stores.
#if defined(__AVX512BW__)
  if constexpr (Shift == 1) {
    return _mm512_permutexvar_epi16(load(kPattern.lanes),
                                    _mm512_castsi256_si512(read_unaligned<__m256i>(from)));
  } else {
    const __m128i values = Shift == 2 ? read_unaligned<__m128i>(from) : _mm_loadu_si64(from);
    return _mm512_permutexvar_epi16(load(kPattern.lanes), _mm512_castsi128_si512(values));
  }
#elif defined(__AVX2__)
  const __m256i values = Shift == 1   ? _mm256_broadcastsi128_si256(read_unaligned<__m128i>(from))
                         : Shift == 2 ? _mm256_set1_epi64x(read_unaligned<std::int64_t>(from))
                                      : _mm256_set1_epi32(read_unaligned<std::int32_t>(from));
  return _mm256_shuffle_epi8(values, load(kPattern.lanes));
#else
  CostBatch values = load(from);
  for (int i = 0; i < Shift; ++i) values = xsimd::zip_lo(values, values);
  return values;
#endif
}

/// a·b / 2¹⁵ rounded to the nearest integer, lane by lane. No lane may be -32768 in both.
[[gnu::always_inline]] inline Batch<std::int16_t> multiply_fractions(Batch<std::int16_t> a,
                                                                     Batch<std::int16_t> b) {
#if defined(__AVX512BW__)
  return _mm512_mulhrs_epi16(a, b);
#elif defined(__AVX2__)
  return _mm256_mulhrs_epi16(a, b);
#elif defined(__aarch64__)
  return vqrdmulhq_s16(a, b);
#else
  const __m128i high = _mm_mulhi_epi16(a, b), low = _mm_srli_epi16(_mm_mullo_epi16(a, b), 14);
  return _mm_add_epi16(_mm_add_epi16(high, high), _mm_avg_epu16(low, _mm_setzero_si128()));
#endif
}

/// kLanes<int16> bytes, zero-extended.
[[gnu::always_inline]] inline Batch<std::int16_t> load_shorts(const std::uint8_t* from) {
#if defined(__AVX512BW__)
  return _mm512_cvtepu8_epi16(read_unaligned<__m256i>(from));
#elif defined(__AVX2__)
  return _mm256_cvtepu8_epi16(read_unaligned<__m128i>(from));
#elif defined(__aarch64__)
  return vreinterpretq_s16_u16(vmovl_u8(vld1_u8(from)));
#else
  return _mm_unpacklo_epi8(_mm_loadu_si64(from), _mm_setzero_si128());
#endif
}

#if defined(__AVX2__)
/// Adds to each lane the dot product of four unsigned bytes of `a` with four signed bytes of `b`,
/// which are at most 64 in magnitude.
[[gnu::always_inline]] inline Batch<std::int32_t> add_byte_products(Batch<std::int32_t> sum,
                                                                    ByteBatch a,
                                                                    Batch<std::int8_t> b) {
#if defined(__AVX512BW__)
  return add_word_products(sum, a.data, b.data);
#else
  return add_pair_products(sum, _mm256_maddubs_epi16(a, b), std::int16_t{1});
#endif
}
#endif

/// Lane i is the sum of the lanes of sums[i], for kLanes<float> vectors. Use this instead of
/// xsimd::haddp, which on AVX-512 (xsimd 14.1) swaps lanes 2-3 with 4-5, and 10-11 with 12-13.
[[gnu::always_inline]] inline Batch<float> sum_each(const Batch<float>* sums) {
#if defined(__AVX512BW__)
  // Each level adds the even elements to the odd ones: first floats, then 128-bit blocks.
  const auto add_pairs = [](__m512 a, __m512 b) {
    return _mm512_add_ps(_mm512_shuffle_ps(a, b, 0x88), _mm512_shuffle_ps(a, b, 0xDD));
  };
  const auto add_quads = [&](const Batch<float>* four) {
    return add_pairs(add_pairs(four[0], four[1]), add_pairs(four[2], four[3]));
  };
  const auto add_blocks = [](__m512 a, __m512 b) {
    return _mm512_add_ps(_mm512_shuffle_f32x4(a, b, 0x88), _mm512_shuffle_f32x4(a, b, 0xDD));
  };
  return add_blocks(add_blocks(add_quads(sums), add_quads(sums + 4)),
                    add_blocks(add_quads(sums + 8), add_quads(sums + 12)));
#elif defined(__AVX2__)
  // Zen's horizontal addition is microcoded, so each level takes a blend, a shuffle and an
  // addition.
  const auto add_pairs = [](__m256 a, __m256 b) {
    return _mm256_add_ps(_mm256_blend_ps(a, b, 0xAA),
                         _mm256_permute_ps(_mm256_blend_ps(b, a, 0xAA), 0xB1));
  };
  const auto add_quads = [&](const Batch<float>* four) {
    const __m256 a = add_pairs(four[0], four[1]), b = add_pairs(four[2], four[3]);
    return _mm256_add_ps(_mm256_blend_ps(a, b, 0xCC), _mm256_shuffle_ps(a, b, 0x4E));
  };
  const __m256 low = add_quads(sums), high = add_quads(sums + 4);
  return _mm256_add_ps(_mm256_blend_ps(low, high, 0xF0), _mm256_permute2f128_ps(low, high, 0x21));
#else
  return xsimd::haddp(sums);
#endif
}

[[gnu::always_inline]] inline Batch<float> sum_each(const Batch<std::int32_t>* sums) {
  Batch<float> floats[kLanes<float>];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kLanes<float>; ++i) floats[i] = xsimd::to_float(sums[i]);
  return sum_each(floats);
}

/// Four vectors of integers from -128 to 127 as one of bytes, in order.
[[gnu::always_inline]] inline void store_as_bytes(std::int8_t* to,
                                                  const Batch<std::int32_t>* four) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(four[0], four[1]),
                                            _mm256_packs_epi32(four[2], four[3]));
  store<std::int8_t>(
      to, _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
  for (std::size_t i = 0; i < 4; ++i)
    store_narrowed<std::int8_t>(to + i * kLanes<std::int32_t>, four[i]);
#endif
}

/// table[indices[i]] in lane i. On AVX2, separate loads are quicker than Zen's microcoded gather.
[[gnu::always_inline]] inline Batch<float> look_up_floats(const float* table,
                                                          const std::int32_t* indices) {
#if defined(__AVX512BW__)
  return _mm512_i32gather_ps(load(indices), table, sizeof(float));
#elif defined(__AVX2__)
  const auto get_pair = [&](int lane) {
    const auto both = read_unaligned<std::uint64_t>(indices + lane);
    return _mm256_blend_ps(_mm256_set1_ps(table[static_cast<std::uint32_t>(both)]),
                           _mm256_set1_ps(table[both >> 32]), 0xAA);
  };
  return _mm256_blend_ps(_mm256_blend_ps(get_pair(0), get_pair(2), 0xCC),
                         _mm256_blend_ps(get_pair(4), get_pair(6), 0xCC), 0xF0);
#else
  return {table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
#endif
}

/// values[indices[i]] in lane i, for indices that ascend by at most one per lane. Reads a whole
/// vector from the first of them.
[[gnu::always_inline]] inline Batch<float> load_indexed(const float* values,
                                                        const std::int32_t* indices) {
#if defined(__AVX512BW__)
  return _mm512_permutexvar_ps(load(indices) - indices[0], load(values + indices[0]));
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(load(values + indices[0]), load(indices) - indices[0]);
#else
  return look_up_floats(values, indices);
#endif
}

}  // namespace
}  // namespace featpress::kernels
