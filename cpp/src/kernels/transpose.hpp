// Turns vectors along rows into vectors across rows, so that each lane can follow one row.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

/// Lanes [First, First + half) of `a` and `b`, alternately.
template <std::size_t First, class T, std::size_t... Lane>
[[gnu::always_inline]] inline Batch<T> interleave(Batch<T> a, Batch<T> b,
                                                  std::index_sequence<Lane...>) {
  using Vector [[gnu::vector_size(sizeof(Batch<T>))]] = T;
  const Vector mixed = __builtin_shufflevector((Vector)a.data, (Vector)b.data,
                                               (First + Lane / 2 + Lane % 2 * kLanes<T>)...);
  return Batch<T>((typename Batch<T>::register_type)mixed);
}

/// Writes the transpose of a square block, one vector wide.
template <class T>
[[gnu::always_inline]] inline void transpose_block(const T* from, std::size_t from_stride, T* to,
                                                   std::size_t to_stride) {
  constexpr std::size_t kSize = kLanes<T>, kHalf = kSize / 2;
  Batch<T> rows[kSize];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kSize; ++i) rows[i] = load(from + i * from_stride);
  if constexpr (std::is_same_v<T, float> && kSize == 8) {
    // Interleaving would cross AVX2's halves at every round. xsimd's version for integers breaks
    // the aliasing rules.
    xsimd::transpose(rows, rows + kSize);
  } else {
    constexpr auto kOrder = std::make_index_sequence<kSize>{};
    Batch<T> next[kSize];
#pragma GCC unroll 4
    for (std::size_t round = 1; round < kSize; round *= 2) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kHalf; ++i) {
        next[2 * i] = interleave<0>(rows[i], rows[i + kHalf], kOrder);
        next[2 * i + 1] = interleave<kHalf>(rows[i], rows[i + kHalf], kOrder);
      }
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kSize; ++i) rows[i] = next[i];
    }
  }
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kSize; ++i) store(to + i * to_stride, rows[i]);
}

/// Writes the transpose of a (rows, cols) matrix, with both rounded up to whole vectors.
template <class T>
void transpose(const T* from, std::size_t from_stride, std::size_t rows, std::size_t cols, T* to,
               std::size_t to_stride) {
  for (std::size_t i = 0; i < rows; i += kLanes<T>) {
    for (std::size_t j = 0; j < cols; j += kLanes<T>) {
      transpose_block(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
    }
  }
}

}  // namespace
}  // namespace featpress::kernels
