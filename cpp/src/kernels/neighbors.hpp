// The loops of the nearest-neighbor search. A prefilter scores every pair roughly and quickly; the
// few pairs that could still be among the best, given the prefilter's error bound, are then
// compared in float64.
#pragma once

#include <cstddef>
#include <cstdint>

namespace featpress::kernels {

/// Rows scored at once. With 4 vectors of queries that is 24 sums in AVX-512's 32 registers; with
/// 2, 12 in 16.
inline constexpr std::size_t kNeighborTile = 6;
/// The largest rank that `lower_limits` finds.
inline constexpr std::size_t kMaxPrefilterRank = 32;
/// Vectors are padded to a multiple of this many 32-bit words, the widest register.
inline constexpr std::size_t kWordPadding = 16;

inline constexpr std::size_t kMaxPrefilters = 3;

/// What encoding a vector v as scale * words left behind.
struct Encoding {
  float squared_norm;   ///< |v|^2
  float squared_error;  ///< At least |v - scale * words|^2
  float scale;
};

/// Queries side by side, one in each SIMD lane, so that nothing is ever summed or compared across
/// lanes.
struct QueryPanel {
  const std::int32_t* words;  ///< (n_words, panel_width), aligned
  const float* scales;        ///< (panel_width)
  std::size_t n_words;
  std::size_t n_queries;
};

/// Encoded rows. The arrays run on to a whole number of tiles; a row past the end has an infinite
/// bias.
struct RowBlock {
  const std::int32_t* words;  ///< (rows, stride)
  const float* weights;
  const float* biases;
  std::size_t stride;
  std::size_t n_tiles;
};

struct Prefilter {
  std::size_t values_per_word;
  /// Encodes `values`, which are followed by zeros up to values_per_word * n_words + kWordPadding.
  /// Integer prefilters use the range [-levels, levels]. Writes n_words words and may overwrite
  /// their padding.
  Encoding (*encode)(const float* values, std::size_t n_words, float levels, bool is_row,
                     std::int32_t* words);
  /// scores[row][query] = bias[row] + weight[row] * scale[query] * (words of row . words of query),
  /// and the lowest score of each tile in minima[tile][query].
  void (*score)(const QueryPanel& panel, const RowBlock& block, float* scores, float* minima);
  float max_levels;
  /// The next prefilter is faster once more than one pair in this many is a false positive; 0 for
  /// the last.
  std::size_t pairs_per_false_positive;
};

template <class T>
struct ElementKernels {
  /// out = (row - center) * scale, with the subtraction at the precision of T or float, whichever
  /// is higher.
  void (*shift)(const T* row, const float* center, double scale, std::size_t n, float* out);
  void (*widen)(const T* row, std::size_t n, double* out);
  double (*squared_distance)(const double* query, const T* row, std::size_t n);
  double (*dot)(const double* query, const T* row, std::size_t n);
  double (*squared_norm)(const T* row, std::size_t n);
};

struct NeighborKernels {
  std::size_t panel_width;
  std::size_t vector_width;  ///< A panel with no more queries than this takes less time.
  /// From the fastest and coarsest to the most precise, which works in float.
  Prefilter prefilters[kMaxPrefilters];
  std::size_t prefilter_count;
  /// limits[query] = min(limits[query], the rank-th lowest of the query's minima).
  void (*lower_limits)(const float* minima, std::size_t n_tiles, std::size_t rank, float* limits);
  /// Lists the positions in `scores` whose score is at most the query's limit, and returns how many
  /// there are.
  std::size_t (*collect)(const float* scores, const float* minima, std::size_t n_tiles,
                         const float* limits, std::uint32_t* positions);
  ElementKernels<std::uint8_t> uint8;
  ElementKernels<float> float32;
  ElementKernels<double> float64;

  static const NeighborKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
