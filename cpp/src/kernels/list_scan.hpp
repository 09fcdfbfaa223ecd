// The first stage of a search: byte shuffles score the heads of a list's codes, and a shortlist
// keeps the best.
//
// A block holds up to kBlockRows rows, transposed, so that one load reads the same byte of many:
//
//     byte 0 of rows 0 … n-1 | byte 1 of rows 0 … n-1 | … | low norm bytes | high norm bytes
//
// Only a list's last block has n < kBlockRows. It is not padded; lanes past n are ignored.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

constexpr std::size_t kBlockRows = 64;
/// The most head bytes that a scan reads, which keeps its sums within 16 bits.
constexpr std::size_t kMaxScannedBytes = 256;
/// Per-bit arrays are padded to a multiple of this many head bytes.
constexpr std::size_t kScannedBytePadding = 8;
/// A norm is stored as bits 15 to 30 of a float.
constexpr int kNormShift = 15;

/// A head's score is linear in its bits: the sum of (bit - ½) · factor · query[coefficient].
struct HeadWeights {
  const std::int32_t* coefficients;  ///< Per bit; each is the previous one or the next.
  const float* factors;              ///< Per bit; 0 in the padding.
  std::size_t byte_count;
};

/// Two 16-entry tables per head byte. A score is scale · (the sum of a head's entries) + bias.
struct ScoreTables {
  alignas(64) std::uint8_t entries[32 * kMaxScannedBytes];
  float scale, bias;
};

/// The candidates so far. Both arrays hold 2 · capacity + 2 · kBlockRows elements.
struct Shortlist {
  float* keys;
  std::int32_t* rows;
  std::size_t size, capacity;
  float threshold;  ///< Only lower keys are added.
};

/// With ρ = norm · norm_scale, a row's key is base + ρ · (norm_weight · ρ + score_weight · score).
struct ListScan {
  const std::uint8_t* blocks;  ///< 64 readable bytes follow them.
  std::size_t row_count;
  std::size_t head_bytes, scanned_bytes;
  const std::uint64_t* masks;  ///< A bit for each eligible row, a word per block; null for all.
  std::int32_t first_row;      ///< The number that the shortlist gets for the list's first row.
  float base, norm_scale, norm_weight, score_weight;
  const std::uint8_t* upcoming;  ///< Prefetched when this list's own blocks run out.
};

struct ListScanKernels {
  void (*build_tables)(const HeadWeights& weights, const float* query, ScoreTables& tables);
  void (*scan)(const ListScan& list, const ScoreTables& tables, Shortlist& shortlist);
  /// Keeps the `capacity` lowest keys, and at most `slack` more.
  void (*trim)(Shortlist& shortlist, std::size_t slack);
  /// Offers keys[i] as row i to an empty shortlist. `keys` is padded to kBlockRows with infinity.
  void (*select)(const float* keys, std::size_t count, Shortlist& shortlist);

  static const ListScanKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
