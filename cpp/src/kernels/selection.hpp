// Selects each row's cluster in 8-bit arithmetic, which is four times as fast as float with VNNI.
// A word holds four bytes with AVX, and elsewhere two 16-bit integers of the same range.
//
// AVX2 keeps short sums: 16 bits for each half of a word, over a run of kRunWords. Vectors are
// then rounded coarsely enough that no such sum can overflow. Elsewhere a vector is a single run.
#pragma once

#include <cstddef>
#include <cstdint>

#include "featpress/matrix_view.hpp"
#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Trying three clusters instead of all costs about 5% more error on SIFT.
constexpr std::size_t kCandidates = 3;
constexpr int kClusterBits = 12;
/// Rows are stored as unsigned, with this bias.
constexpr int kRowBias = 128;
constexpr std::size_t kRunWords = 32;

/// Rows that are `scales[i]` times their integers, in words with a stride of whole 16s.
/// Their capacity is a multiple of 32 rows.
struct RoundedRows {
  MatrixView<std::int32_t> words;
  float* scales;
};

/// Vectors that are `scales[j]` times their integers, in words laid out as [panel][word][16
/// vectors].
struct RoundedColumns {
  std::int32_t* words;
  std::int32_t* bias_corrections;  ///< (runs, vectors): the start of each sum with a stored row.
  float *scales, *offsets;
};

/// Means in whole 16s, as RoundedColumns. Row x is nearest where norms[c] + factors[c] ·
/// (x·words[c]) is least.
struct RoundedMeans {
  const std::int32_t* words;
  std::size_t count;
  const std::int32_t* bias_corrections;
  const float *norms, *factors;
};

/// One cluster's axes, in whole 64s, as RoundedColumns. Row x costs the sum over axes of
/// (x·axis - offset)² · min(precision, max_precision · squared_scale).
struct RoundedAxes {
  const std::int32_t* words;
  std::size_t count;
  const std::int32_t* bias_corrections;
  const float *offsets, *precisions, *squared_scales;
  const std::int32_t* next_words;  ///< The next cluster's words, to prefetch.
};

struct SelectionKernels {
  std::size_t integers_per_word;
  bool has_short_sums;

  /// Rounds each column of `vectors`, whose columns are padded with zeros to whole 16s. Writes
  /// `offsets`: each rounded column's dot product with `origin`, which has `vectors.rows` values.
  void (*round_columns)(MatrixView<const float> vectors, const float* origin,
                        const RoundedColumns& out);

  /// Rounds `rows`, whose padding is zero, into those of `out` from `first` on.
  void (*round_rows)(MatrixView<const float> rows, const RoundedRows& out, std::size_t first);

  /// Writes (rows, kCandidates) nearest means. `scratch` holds 32 rows of words.
  void (*find_nearest)(const RoundedRows&, const RoundedMeans&, std::int32_t* scratch,
                       std::uint16_t* out);

  /// costs[p] for each listed pair p, whose row is p / kCandidates.
  void (*compute_costs)(const RoundedRows&, const RoundedAxes&, float max_precision,
                        const std::uint32_t* pairs, std::size_t count, float* costs);

  static const SelectionKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
