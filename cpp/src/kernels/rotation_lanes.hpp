// The rotation of kLanes<T> rows at once, with one row per lane. Vector j of a tile holds value j
// of every row, so no Hadamard stage needs a shuffle. The operations and their order are those of
// the row-wise rotation, so both give the same bits.
#pragma once

#include "kernels/hadamard.hpp"
#include "kernels/transpose.hpp"

namespace featpress::kernels {
namespace {

/// The unscaled Hadamard transform of the `Count` vectors read(i), passed to write(i, vector).
/// `last` is the butterfly of the widest stage. One half is finished before the other is read, so
/// that 16 vectors nearly fit 16 registers.
template <class T, std::size_t Count>
[[gnu::always_inline]] inline void mix_halves(auto read, auto write, auto last) {
  constexpr std::size_t kHalf = Count / 2;
  Batch<T> halves[2][kHalf];
#pragma GCC unroll 2
  for (std::size_t half = 0; half < 2; ++half) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kHalf; ++i) halves[half][i] = read(half * kHalf + i);
    mix_vectors<kHalf>(halves[half], SumAndDifference{});
  }
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kHalf; ++i) {
    last(halves[0][i], halves[1][i]);
    write(i, halves[0][i]);
    write(kHalf + i, halves[1][i]);
  }
}

/// One step of the rotation on a tile of (length, kLanes<T>) values. `Tilt` is its last butterfly
/// and gives its scale. per_piece() is called Radix times and per_value() kPiece times, to
/// prefetch.
template <std::size_t Radix, class Tilt, class T>
[[gnu::always_inline]] inline void rotate_lanes_once(const std::uint32_t* starts,
                                                     const std::uint16_t* signs, T* tile,
                                                     auto per_piece, auto per_value) {
  using Vector = Batch<T>;
  constexpr std::size_t kWidth = kLanes<T>;
  // The extra vector per piece spreads the second loop's loads over the cache sets.
  Vector mixed[Radix][kPiece + 1];
  T* pieces[Radix];

#pragma GCC unroll 1
  for (std::size_t piece = 0; piece < Radix; ++piece) {
    per_piece();
    const T* values = pieces[piece] = tile + starts[piece] * kWidth;
    mix_halves<T, kPiece>(
        [values, bits = signs[piece]](std::size_t i) {
          const std::size_t entry = (bits >> (i - i % kWidth)) % (1U << kWidth);
          return load(values + i * kWidth) * kSignTable<T, Tilt>.signs[entry][i % kWidth];
        },
        [&](std::size_t i, Vector value) { mixed[piece][i] = value; }, SumAndDifference{});
  }

#pragma GCC unroll 1
  for (std::size_t i = 0; i < kPiece; ++i) {
    per_value();
    mix_halves<T, Radix>(
        [&](std::size_t piece) { return mixed[piece][i]; },
        [&](std::size_t piece, Vector value) { store(pieces[piece] + i * kWidth, value); }, Tilt{});
  }
}

/// Copies `length` values, at least kLanes<T>, of kLanes<T> rows that are `stride` apart into a
/// tile. `scales`, unless null, multiplies each value.
template <class T>
void load_lanes(const T* rows, std::size_t stride, std::size_t length, const T* scales, T* tile) {
  constexpr std::size_t kWidth = kLanes<T>;
  for (std::size_t next = 0; next < length; next += kWidth) {
    const std::size_t first = smaller(next, length - kWidth);
    T* const block = tile + first * kWidth;
    transpose_block(rows + first, stride, block, kWidth);
    if (!scales) continue;
    for (std::size_t i = 0; i < kWidth; ++i)
      store(block + i * kWidth, load(block + i * kWidth) * scales[first + i]);
  }
}

/// Copies `count` consecutive values of a tile to kLanes<T> rows that are `stride` apart.
template <class T>
[[gnu::always_inline]] inline void store_lanes(const T* tile, std::size_t count, T* rows,
                                               std::size_t stride) {
  constexpr std::size_t kWidth = kLanes<T>;
  std::size_t i = 0;
  for (; i + kWidth <= count; i += kWidth)
    transpose_block(tile + i * kWidth, kWidth, rows + i, stride);
  for (; i < count; ++i) {
    for (std::size_t row = 0; row < kWidth; ++row) rows[row * stride + i] = tile[i * kWidth + row];
  }
}

}  // namespace
}  // namespace featpress::kernels
