// The first stage of the fast projection: spread and fold any number of bins onto a few totals.
//
// The bins are cut into blocks as long as the totals, and each block into `slots` windows. A window
// gets random signs and a Hadamard transform. Its piece p then gets random signs again and is added
// to section p of the totals, in a slot that no other window of its block takes. So a bin reaches
// whole vectors of totals, and two bins meet in few of them. The bins after the last whole block,
// the remainder, are added to the first totals as they are, with random signs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/random.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/entries.hpp"

namespace featpress::kernels {

/// The 16 pieces that are transformed in registers; a window is a power of two of them.
constexpr std::size_t kGroup = 256;

struct Fold {
  Random bin_signs, block_keys;
  unsigned window_bits, slot_bits;  ///< Base-2 logarithms of a window's length and of `slots`.
  std::size_t remainder_start;
  double remainder_weight;
};

/// The totals are left unscaled. A run of bins starts and ends between windows or in the
/// remainder, and `work` has room for a window.
template <class T>
struct FoldCalls {
  void (*add_run)(const Fold&, std::size_t first_bin, std::size_t count, const T* values, T* totals,
                  T* work);
  void (*add_entries)(const Fold&, Entries<T> entries, T* totals);

  /// The adjoint, for bins [0, count).
  void (*unfold)(const Fold&, const T* totals, std::size_t count, T* values, T* work);
};

struct FoldKernels : FoldCalls<float>, FoldCalls<double> {
  static const FoldKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
