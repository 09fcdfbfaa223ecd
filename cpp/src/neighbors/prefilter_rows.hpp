// Rows prepared for the first, approximate pass of the nearest-neighbor search.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/buffer.hpp"
#include "featpress/neighbors.hpp"
#include "kernels/neighbors.hpp"

namespace featpress::detail {

template <class T>
const kernels::ElementKernels<T>& element_kernels(const kernels::NeighborKernels& table, const T*) {
  if constexpr (sizeof(T) == 1) {
    return table.uint8;
  } else if constexpr (sizeof(T) == 4) {
    return table.float32;
  } else {
    return table.float64;
  }
}

/// Upper bounds on the norm of some encoded vectors and on the norm of their encoding error.
struct Extent {
  double norm = 0;
  double error = 0;

  /// The extent of vectors whose squared norm and squared error, as float32 found them, are at most
  /// these.
  static Extent from_squares(float squared_norm, float squared_error);
  /// False where float32 scores could overflow, and for NaN.
  bool can_be_prefiltered() const { return norm < 1e17; }
};

/// Turns queries and rows alike into a prefilter's words. For l2 it first moves them to a common
/// center, so that the prefilter's error follows the spread of the data and not their distance from
/// the origin; for cosine it scales them to unit length.
class PrefilterEncoder {
 public:
  PrefilterEncoder(const kernels::NeighborKernels& table, const kernels::Prefilter& prefilter,
                   Metric metric, const Vectors& rows);

  const kernels::Prefilter& prefilter() const { return prefilter_; }
  std::size_t n_words() const { return n_words_; }
  std::size_t padded_words() const;
  std::vector<float> make_scratch() const;

  /// `scratch` comes from make_scratch, and `words` holds padded_words() words.
  kernels::Encoding encode(const Vectors& vectors, std::size_t index, bool is_row,
                           std::vector<float>& scratch, std::int32_t* words) const;

  /// The most by which a pair's score, plus the query's squared norm for l2, can differ from its
  /// true key.
  double slack(const Extent& query, const Extent& rows) const;

 private:
  const kernels::NeighborKernels& table_;
  const kernels::Prefilter& prefilter_;
  Metric metric_;
  std::size_t n_words_;
  float levels_;
  double rounding_;
  std::vector<float> center_;
};

/// Encoded rows, in blocks that stay in the second-level cache while a panel of queries is scored
/// against them.
class PrefilterRows {
 public:
  /// The most rows in a block: a panel's scores for them fill 256 kB.
  static constexpr std::size_t kMaxBlockRows = 170 * kernels::kNeighborTile;

  PrefilterRows(const kernels::NeighborKernels& table, const kernels::Prefilter& prefilter,
                Metric metric, const Vectors& rows, unsigned threads);

  /// Rows in each block but the last. It is the same for every prefilter, so a search can change
  /// prefilters midway.
  static std::size_t block_rows(std::size_t dimension);

  const PrefilterEncoder& encoder() const { return encoder_; }
  kernels::RowBlock block(std::size_t index) const;
  const Extent& extent(std::size_t index) const { return extents_[index]; }

 private:
  void encode_block(const Vectors& rows, std::size_t begin, std::size_t end, Metric metric);

  PrefilterEncoder encoder_;
  std::size_t block_rows_;
  std::size_t padded_rows_;
  Buffer<std::int32_t> words_;
  std::vector<float> weights_;
  std::vector<float> biases_;
  std::vector<Extent> extents_;
};

}  // namespace featpress::detail
