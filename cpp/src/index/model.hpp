// What an index learns, and how it codes a row. A row is embedded, rotated, and assigned to the
// list with the nearest centroid. The list's transform rotates it again, and the code holds the
// direction and norm of its residual from the centroid.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/fixed/embedding.hpp"
#include "codec/fixed/row_code.hpp"
#include "featpress/index.hpp"
#include "index/compact_matrix.hpp"
#include "index/rotation.hpp"
#include "kernels/list_scan.hpp"

namespace featpress::ivf {

constexpr std::size_t kMaxListCount = 65'535;

/// A row code, with what a scan needs to score its heads.
struct ScannedCode : fixed::RowCode {
  explicit ScannedCode(fixed::RowCode code);

  std::size_t get_head_bytes() const { return ceil_div(get_head_bit_count(), 8); }
  kernels::HeadWeights get_head_weights() const {
    return {bit_coefficients.data(), bit_factors.data(),
            std::min(get_head_bytes(), kernels::kMaxScannedBytes)};
  }
  std::size_t count_memory() const {
    return count_bytes() + bit_factors.size() * (sizeof(float) + sizeof(std::int32_t));
  }
  /// The gain of a residual over that of a training residual of its norm. The heads' scores are too
  /// low by this factor.
  float measure_mismatch(float gain, float squared_norm) const {
    return gain * std::sqrt(get_energy() / (squared_norm + 1e-30F));
  }

  Buffer<std::int32_t> bit_coefficients;
  Buffer<float> bit_factors;
  float head_share = 0;  ///< Of the energy of the decoded values, what the scanned heads explain.
};

/// Rows with a greater mismatch go to an overflow list, whose code treats all axes alike.
constexpr float kMaxMismatch = 1.8F;

/// What a group of lists shares.
struct Transform {
  Rotation rotation;
  ScannedCode code;
};

/// What fitting calibrates, for 10 neighbors.
struct SearchDefaults {
  std::uint32_t probe_count = 1;
  std::uint32_t shortlist_size = 0;
  std::uint64_t row_count = 0;  ///< Of the index on which they were calibrated.
  /// Undoes the shrinkage of a product with a coded direction.
  float product_gain = 1;
  /// Entry j is the Searcher::rank_lists() penalty up to which queries probe 2^j lists on average.
  /// Without an entry, every query probes the same number.
  std::vector<float> penalty_limits = {};
};

struct ModelParts {
  Metric metric;
  std::size_t bytes_per_vector;
  fixed::Embedding embedding;
  Rotation rotation;
  CompactMatrix centroids;
  std::vector<Transform> transforms;
  std::vector<std::uint16_t> list_transforms;
  /// Each centroid after its list's transform; empty if there is one transform.
  CompactMatrix local_centroids;
  std::vector<float> list_variances;  ///< The mean squared norm of each list's training residuals.
  SearchDefaults defaults;
};

/// Rows as the lists store them.
struct CodedRows {
  std::vector<std::uint32_t> lists;
  /// bytes_per_vector each: the code, then the low and the high byte of the residual's norm.
  Buffer<std::uint8_t> records;
};

inline float read_norm(std::span<const std::uint8_t> record) {
  return fixed::decode_scale(record[record.size() - 2] | record.back() << 8);
}

class Model : public ModelParts {
 public:
  explicit Model(ModelParts parts);

  /// A `head_bit_count` of 0 is the default.
  static Model make_untrained(std::size_t n_features, std::size_t bytes_per_vector, Metric metric,
                              std::uint64_t seed, std::vector<double> center = {},
                              std::size_t head_bit_count = 0);
  static std::size_t choose_head_bits(std::size_t bit_count, std::size_t dimension);

  void write(ByteWriter& writer) const;
  static Model read(ByteReader& reader);
  std::size_t count_bytes() const;

  std::size_t get_dimension() const { return embedding.get_dimension(); }
  std::size_t get_list_count() const { return centroids.get_row_count(); }
  /// Each list has an overflow list, for rows too unlike the training rows for its transform's
  /// code.
  std::size_t get_overflow_list(std::size_t list) const { return get_list_count() + list; }
  /// The last stored list holds the zero rows of a cosine index, which have no direction to code.
  std::size_t get_zero_list() const { return 2 * get_list_count(); }
  /// The list whose centroid and rotation a stored list uses.
  std::size_t get_parent(std::size_t list) const {
    return list < get_list_count() ? list : list - get_list_count();
  }
  const Rotation& get_rotation(std::size_t list) const {
    return transforms[list_transforms[get_parent(list)]].rotation;
  }
  const ScannedCode& get_code(std::size_t list) const {
    return list < get_list_count() ? transforms[list_transforms[list]].code : overflow_code_;
  }
  const CompactMatrix& get_local_centroids() const {
    return local_centroids.is_empty() ? centroids : local_centroids;
  }

  /// keys[l] = the squared distance from factor · vector to centroid l, less the vector's squared
  /// norm. For a query, part of the list's variance is added.
  void score_lists(const float* vector, double factor, bool is_query, Buffer<float>& keys) const;

  /// `embedder` is `embedding`, or its identity for rows that are vectors already.
  CodedRows encode(const InputRows& rows, const fixed::Embedding& embedder, unsigned threads) const;
  void decode(const CodedRows& coded, MatrixView<float> rows, unsigned threads) const;

 private:
  class Encoder;

  /// The constant terms of score_lists(), padded with infinity.
  Buffer<float> row_biases_, query_biases_;
  ScannedCode overflow_code_;
};

/// The storage of a kernels::Shortlist.
class ShortlistBuffer {
 public:
  kernels::Shortlist& reset(std::size_t capacity);

 private:
  Buffer<float> keys_;
  Buffer<std::int32_t> rows_;
  kernels::Shortlist shortlist_{};
};

}  // namespace featpress::ivf
