// Walsh-Hadamard transforms in registers, shared by the rotation and the fold. They work on pieces
// of 16 values whatever the vector width, so every instruction set computes the same matrix.
#pragma once

#include <utility>

#include "kernels/intrinsics.hpp"
#include "kernels/rotation.hpp"
#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

/// Vectors in a piece.
template <class T>
constexpr std::size_t kParts = kPiece / kLanes<T>;

/// One stage inside a vector: lanes a and b, `Distance` apart, become a + b and a - b.
template <std::size_t Distance, class T, std::size_t... Lane>
[[gnu::always_inline]] inline Batch<T> pair_lanes(Batch<T> values, std::index_sequence<Lane...>) {
  static constexpr T kSigns[] = {(Lane & Distance ? T{-1} : T{1})...};
  const Batch<T> partners(__builtin_shufflevector(values.data, values.data, (Lane ^ Distance)...));
  return xsimd::fma(values, load(kSigns), partners);
}

/// The stages inside `Count` vectors, with distances in [Distance, End). One stage at a time keeps
/// dependent instructions far apart.
template <std::size_t Count, std::size_t Distance, std::size_t End, class T>
[[gnu::always_inline]] inline void mix_lanes(Batch<T>* vectors) {
  if constexpr (Distance < End) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < Count; ++i)
      vectors[i] = pair_lanes<Distance>(vectors[i], std::make_index_sequence<kLanes<T>>{});
    mix_lanes<Count, 2 * Distance, End>(vectors);
  }
}

/// The plain butterfly.
struct SumAndDifference {
  template <class Vector>
  [[gnu::always_inline]] void operator()(Vector& a, Vector& b) const {
    const Vector sum = a + b;
    b = a - b;
    a = sum;
  }
};

/// The stages across `Count` vectors; `last` is the butterfly of the widest.
template <std::size_t Count, std::size_t Distance = 1, class T, class Butterfly>
[[gnu::always_inline]] inline void mix_vectors(Batch<T>* vectors, Butterfly last) {
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Count; ++i) {
    if (i & Distance) continue;
    if constexpr (2 * Distance == Count) {
      last(vectors[i], vectors[i + Distance]);
    } else {
      SumAndDifference{}(vectors[i], vectors[i + Distance]);
    }
  }
  if constexpr (2 * Distance < Count) mix_vectors<Count, 2 * Distance>(vectors, last);
}

/// The unscaled Hadamard transform of `Pieces` pieces. read(piece, lane) gives the vector that
/// starts at that lane of the piece, and write(piece, lane, vector) takes it. Every read comes
/// before the first write, so the transform may run in place. If it takes two loops, stages
/// inside vectors with a distance of `EarlyLanes` or more run in the second. That balances the
/// execution ports, but changes the rounding.
template <class T, std::size_t Pieces, std::size_t EarlyLanes = kLanes<T>, class Read, class Write,
          class Butterfly = SumAndDifference>
[[gnu::always_inline]] inline void mix_pieces(Read read, Write write, Butterfly last = {}) {
  constexpr std::size_t kVectors = Pieces * kParts<T>;
  constexpr std::size_t kHeld = smaller(kVectors, kRegisters / 2), kSweeps = kVectors / kHeld;
  Batch<T> spilled[kVectors];

#pragma GCC unroll 1
  for (std::size_t sweep = 0; sweep < kSweeps; ++sweep) {
    Batch<T> held[kHeld];
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kHeld; ++i) {
      held[i] = read(sweep * (kHeld / kParts<T>)+i / kParts<T>, i % kParts<T> * kLanes<T>);
    }
    mix_lanes<kHeld, 1, kSweeps == 1 ? kLanes<T> : EarlyLanes>(held);
    if constexpr (kSweeps == 1) {
      mix_vectors<kHeld>(held, last);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kHeld; ++i) {
        write(i / kParts<T>, i % kParts<T> * kLanes<T>, held[i]);
      }
    } else {
      mix_vectors<kHeld>(held, SumAndDifference{});
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kHeld; ++i) spilled[sweep * kHeld + i] = held[i];
    }
  }

  if constexpr (kSweeps > 1) {
#pragma GCC unroll 1
    for (std::size_t piece = 0; piece < kHeld / kParts<T>; ++piece) {
#pragma GCC unroll 2
      for (std::size_t part = 0; part < kParts<T>; ++part) {
        Batch<T> held[kSweeps];
#pragma GCC unroll 16
        for (std::size_t i = 0; i < kSweeps; ++i) {
          held[i] = spilled[i * kHeld + piece * kParts<T> + part];
        }
        mix_lanes<kSweeps, EarlyLanes, kLanes<T>>(held);
        mix_vectors<kSweeps>(held, last);
#pragma GCC unroll 16
        for (std::size_t i = 0; i < kSweeps; ++i) {
          write(i * (kHeld / kParts<T>)+piece, part * kLanes<T>, held[i]);
        }
      }
    }
  }
}

}  // namespace
}  // namespace featpress::kernels
