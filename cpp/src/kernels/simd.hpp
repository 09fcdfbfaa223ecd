// The vector types of the instruction set being compiled. Only kernel files include this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <xsimd/xsimd.hpp>

namespace featpress::kernels {
// Internal linkage keeps each set's copy of these helpers apart.
namespace {

#if defined(__AVX512BW__)
using Arch = xsimd::avx512bw;
#elif defined(__AVX2__)
using Arch = xsimd::fma3<xsimd::avx2>;
#elif defined(__x86_64__)
using Arch = xsimd::sse2;
#elif defined(__aarch64__)
using Arch = xsimd::neon64;
#else
#error "featpress runs on x86-64 and 64-bit Arm"
#endif

template <class T>
using Batch = xsimd::batch<T, Arch>;

template <class T>
constexpr std::size_t kLanes = Batch<T>::size;

/// Vector registers, which bound how many accumulators a loop can hold.
#if defined(__AVX512BW__) || defined(__aarch64__)
[[maybe_unused]] constexpr std::size_t kRegisters = 32;
#else
[[maybe_unused]] constexpr std::size_t kRegisters = 16;
#endif

template <class T>
[[gnu::always_inline]] inline Batch<T> load(const T* from) {
  return Batch<T>::load_unaligned(from);
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, Batch<T> values) {
  values.store_unaligned(to);
}

/// A bit for each lane, the first lane's lowest.
template <class T>
[[gnu::always_inline]] inline std::uint64_t bits_of(xsimd::batch_bool<T, Arch> selected) {
#if defined(__AVX512BW__)
  // GCC 12 can spill a widened mask as 16 bits and read back 32, unless it loses sight of it here.
  auto bits = selected.data;
  asm("" : "+r"(bits));
  return bits;
#else
  return selected.mask();
#endif
}

template <class T>
constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

/// Watches values for NaN and infinity, the only ones for which x - x is not zero.
template <class T>
struct FiniteChecker {
  Batch<T> seen{T{0}};

  [[gnu::always_inline]] Batch<T> operator()(Batch<T> values) {
    seen |= values - values;
    return values;
  }
  bool all_finite() const { return xsimd::all(seen == T{0}); }
};

}  // namespace
}  // namespace featpress::kernels
