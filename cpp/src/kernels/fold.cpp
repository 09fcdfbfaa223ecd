#include "kernels/fold.hpp"

#include "kernels/hadamard.hpp"

namespace featpress::kernels {
namespace {

using Words = Batch<std::uint32_t>;
constexpr std::size_t kGroupPieces = kGroup / kPiece;

// The scattered stores keep the hardware from fetching the input far enough ahead.
constexpr std::size_t kAheadBytes = 4096;

/// The 16-point Hadamard matrix as sign bits.
struct Walsh {
  alignas(64) std::uint32_t entries[16][16];  ///< All ones where the entry is -1.
  std::uint32_t rows[16];                     ///< A bit for each entry.

  constexpr Walsh() : entries{}, rows{} {
    for (unsigned i = 0; i < 16; ++i) {
      for (unsigned j = 0; j < 16; ++j) {
        entries[i][j] = __builtin_parity(i & j) ? ~0u : 0;
        rows[i] |= entries[i][j] & 1u << j;
      }
    }
  }
};
constexpr Walsh kWalsh;
alignas(64) constexpr std::uint32_t kCounting[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                   8, 9, 10, 11, 12, 13, 14, 15};

/// Where a group's pieces go in the totals, and their signs in the low 16 bits.
struct Placement {
  alignas(64) std::uint32_t starts[kGroupPieces];
  alignas(64) std::uint32_t signs[kGroupPieces];

  /// `adjust(signs, piece)` may change the signs of a vector of pieces.
  template <class Adjust>
  [[gnu::always_inline]] void find(const Fold& fold, std::size_t window, std::size_t group,
                                   Adjust adjust) {
    const std::uint64_t key = fold.block_keys.bits(window >> fold.slot_bits);
    const std::uint32_t slots = 1u << fold.slot_bits;
    for (std::size_t i = 0; i < kGroupPieces; i += Words::size) {
      const Words piece = load(kCounting + i) + static_cast<std::uint32_t>(group * kGroupPieces);
      // MurmurHash3's finaliser, with the key's other half stirred in midway.
      Words word = piece * 0x9E3779B9u + static_cast<std::uint32_t>(key);
      word = (word ^ (word >> 16)) * 0x85EBCA6Bu + static_cast<std::uint32_t>(key >> 32);
      word = (word ^ (word >> 13)) * 0xC2B2AE35u;
      word ^= word >> 16;
      const Words slot = ((word >> 16) + static_cast<std::uint32_t>(window)) & (slots - 1);
      store(starts + i, (piece * slots + slot) << 4);
      store(signs + i, adjust(word, i));
    }
  }

  [[gnu::always_inline]] void find(const Fold& fold, std::size_t window, std::size_t group) {
    find(fold, window, group, [](Words word, std::size_t) { return word; });
  }
};

/// The signs of a group of bins.
struct GroupSigns {
  std::uint16_t bits[kGroupPieces] = {};  ///< One entry per piece.

  [[gnu::always_inline]] void draw(const Fold& fold, std::size_t first_bin) {
    for (std::size_t i = 0; i < kGroup / 64; ++i) {
      const std::uint64_t word = fold.bin_signs.bits(first_bin / 64 + i);
      __builtin_memcpy(bits + 4 * i, &word, sizeof word);
    }
  }
};

[[gnu::always_inline]] inline bool is_negated(const Fold& fold, std::size_t bin) {
  return fold.bin_signs.bits(bin / 64) >> bin % 64 & 1;
}

/// to = weight · sign · from over a run of bins, or with `Accumulate` to += that.
template <bool Accumulate, class T>
void flip_run(const Fold& fold, std::size_t first_bin, std::size_t count, T weight, const T* from,
              T* to) {
  const T weights[] = {weight, -weight};
  for (std::size_t i = 0; i < count;) {
    const std::size_t bin = first_bin + i;
    if (bin % 64 == 0 && count - i >= 64) {
      const std::uint64_t bits = fold.bin_signs.bits(bin / 64);
#pragma GCC unroll 16
      for (std::size_t lane = 0; lane < 64; lane += kLanes<T>) {
        const Batch<T> term = flip_signs(load(from + i + lane) * weight, &bits, lane);
        store(to + i + lane, Accumulate ? load(to + i + lane) + term : term);
      }
      i += 64;
    } else {
      const T term = from[i] * weights[is_negated(fold, bin)];
      to[i] = Accumulate ? to[i] + term : term;
      ++i;
    }
  }
}

template <std::size_t Count, class T>
void mix_strided(T* window, std::size_t length, std::size_t stride) {
  for (T* base = window; base < window + length; base += Count * stride) {
    for (T* at = base; at < base + stride; at += kLanes<T>) {
      Batch<T> held[Count];
      for (std::size_t i = 0; i < Count; ++i) held[i] = load(at + i * stride);
      mix_vectors<Count>(held, SumAndDifference{});
      for (std::size_t i = 0; i < Count; ++i) store(at + i * stride, held[i]);
    }
  }
}

/// The stages of a window's Hadamard transform that run across its groups.
template <class T>
void mix_groups(T* window, std::size_t length) {
  std::size_t stride = kGroup;
  for (; 8 * stride <= length; stride *= 8) mix_strided<8>(window, length, stride);
  if (4 * stride == length) mix_strided<4>(window, length, stride);
  if (2 * stride == length) mix_strided<2>(window, length, stride);
}

template <class T>
void add_run(const Fold& fold, std::size_t first_bin, std::size_t count, const T* values, T* totals,
             T* work) {
  const std::size_t length = std::size_t{1} << fold.window_bits, end = first_bin + count;
  std::size_t bin = first_bin;
  const std::size_t folded_end = smaller(end, fold.remainder_start);
  // Hashing a batch of groups before adding any keeps the hash's latency out of the transform.
  constexpr std::size_t kBatch = 8;
  Placement placements[kBatch];
  GroupSigns signs[kBatch];
  while (bin < folded_end) {
    const std::size_t group_count = smaller(kBatch, (folded_end - bin) / kGroup);
    for (std::size_t i = 0, first = bin; i < group_count; ++i, first += kGroup) {
      placements[i].find(fold, first >> fold.window_bits, (first & (length - 1)) / kGroup);
      if (length == kGroup) signs[i].draw(fold, first);
    }
    for (std::size_t i = 0; i < group_count; ++i, bin += kGroup, values += kGroup) {
      const std::size_t offset = bin & (length - 1);
      if (length > kGroup && offset == 0) {
        flip_run<false>(fold, bin, length, T{1}, values, work);
        mix_groups(work, length);
      }
      const T* from = length == kGroup ? values : work + offset;
      const T* ahead = values + larger(length, kAheadBytes / sizeof(T));
      mix_pieces<T, kGroupPieces, 2>(
          [&](std::size_t piece, std::size_t lane) {
            if (lane * sizeof(T) % 64 == 0) __builtin_prefetch(ahead + piece * kPiece + lane);
            return flip_signs(load(from + piece * kPiece + lane), signs[i].bits + piece, lane);
          },
          [&](std::size_t piece, std::size_t lane, Batch<T> mixed) {
            T* to = totals + placements[i].starts[piece] + lane;
            store(to, add_with_signs(load(to), mixed, placements[i].signs + piece, lane));
          });
    }
  }
  if (bin < end) {
    flip_run<true>(fold, bin, end - bin, static_cast<T>(fold.remainder_weight), values,
                   totals + (bin - fold.remainder_start));
  }
}

template <class T>
void unfold(const Fold& fold, const T* totals, std::size_t count, T* values, T* work) {
  const std::size_t length = std::size_t{1} << fold.window_bits;
  std::size_t bin = 0;
  for (; bin < fold.remainder_start; bin += length, values += length) {
    T* to = length == kGroup ? values : work;
    GroupSigns signs;
    if (length == kGroup) signs.draw(fold, bin);
    for (std::size_t group = 0; group < length / kGroup; ++group, to += kGroup) {
      Placement placement;
      placement.find(fold, bin >> fold.window_bits, group);
      mix_pieces<T, kGroupPieces>(
          [&](std::size_t piece, std::size_t lane) {
            return flip_signs(load(totals + placement.starts[piece] + lane),
                              placement.signs + piece, lane);
          },
          [&](std::size_t piece, std::size_t lane, Batch<T> mixed) {
            store(to + piece * kPiece + lane, flip_signs(mixed, signs.bits + piece, lane));
          });
    }
    if (length > kGroup) {
      mix_groups(work, length);
      flip_run<false>(fold, bin, length, T{1}, work, values);
    }
  }
  flip_run<false>(fold, bin, count - bin, static_cast<T>(fold.remainder_weight), totals, values);
}

// A bin's column of the Hadamard matrix is all signs, so its value is added to whole pieces with
// no transform. Hashing a batch of groups before adding any keeps both loops free of stalls.
template <class T, class Bin>
void add_bins(const Fold& shared, const Bin* bins, const T* values, std::size_t count, T* totals) {
  constexpr std::size_t kBatch = 16;
  const Fold fold = shared;  // A copy cannot alias the totals, so it stays in registers.
  const std::size_t groups = (std::size_t{1} << fold.window_bits) / kGroup;
  Placement placements[kBatch];
  T terms[kBatch];
  std::size_t waiting = 0;
  const auto add_waiting = [&] {
    for (std::size_t i = 0; i < waiting; ++i) {
      const Batch<T> term(terms[i]);
#pragma GCC unroll 16
      for (std::size_t piece = 0; piece < kGroupPieces; ++piece) {
        T* to = totals + placements[i].starts[piece];
        for (std::size_t lane = 0; lane < kPiece; lane += kLanes<T>) {
          store(to + lane,
                add_with_signs(load(to + lane), term, placements[i].signs + piece, lane));
        }
      }
    }
    waiting = 0;
  };

  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t bin = bins[i];
    const std::uint32_t negated = is_negated(fold, bin);
    if (bin >= fold.remainder_start) {
      const T weight = static_cast<T>(fold.remainder_weight);
      totals[bin - fold.remainder_start] += values[i] * (weight - 2 * weight * negated);
      continue;
    }
    const std::uint32_t* piece_signs = kWalsh.entries[bin / kPiece % kGroupPieces];
    for (std::size_t group = 0; group < groups; ++group) {
      const std::uint32_t odd = negated ^ __builtin_parityll(bin / kGroup & group);
      const std::uint32_t lane_signs = kWalsh.rows[bin % kPiece] ^ (0 - odd);
      placements[waiting].find(fold, bin >> fold.window_bits, group,
                               [&](Words word, std::size_t piece) {
                                 return word ^ load(piece_signs + piece) ^ lane_signs;
                               });
      terms[waiting] = values[i];
      if (++waiting == kBatch) add_waiting();
    }
  }
  add_waiting();
}

template <class T>
void add_entries(const Fold& fold, Entries<T> entries, T* totals) {
  const auto [bins, wide, values, count] = entries;
  if (wide) return add_bins(fold, static_cast<const std::uint64_t*>(bins), values, count, totals);
  add_bins(fold, static_cast<const std::uint32_t*>(bins), values, count, totals);
}

template <class T>
constexpr FoldCalls<T> kCalls{add_run<T>, add_entries<T>, unfold<T>};

}  // namespace

const FoldKernels FoldKernels::FEATPRESS_KERNEL_SET{kCalls<float>, kCalls<double>};

}  // namespace featpress::kernels
