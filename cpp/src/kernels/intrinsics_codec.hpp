// Operations that only the descriptor codec's kernels need.
#pragma once

#include "kernels/intrinsics.hpp"

namespace featpress::kernels {
namespace {

/// table[indices[i]] for each lane i. AVX2's gather instruction is microcoded on AMD CPUs, and on
/// Intel's with the Downfall mitigation, so there this blends broadcast loads instead.
[[gnu::always_inline]] inline Batch<std::int32_t> look_up(const std::int32_t* table,
                                                          const std::int32_t* indices) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  // Volatile keeps the indices as scalar loads, which are cheaper than extracting them from a
  // vector.
  const auto broadcast = [&](int lane) {
    std::int32_t value;
    __builtin_memcpy(&value, table + static_cast<const volatile std::int32_t*>(indices)[lane],
                     sizeof value);
    return _mm256_set1_epi32(value);
  };
  const auto load_pair = [&](int lane) {
    return _mm256_blend_epi32(broadcast(lane), broadcast(lane + 1), 0xAA);
  };
  return _mm256_blend_epi32(_mm256_blend_epi32(load_pair(0), load_pair(2), 0xCC),
                            _mm256_blend_epi32(load_pair(4), load_pair(6), 0xCC), 0xF0);
#else
  return gather(table, load(indices));
#endif
}

}  // namespace
}  // namespace featpress::kernels
