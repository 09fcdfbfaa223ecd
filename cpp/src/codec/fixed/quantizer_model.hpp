// A Quantizer's model, and the code of a vector:
//
//     row code | 16-bit scale, if escaped | cluster | gain
//
// The last three end at the code's last bit. A gain of all ones is the escape. Without training
// there are no cluster or gain bits, so every code is escaped. A model of nonnegative rows clamps
// what it decodes at 0 unless the code is escaped, as that of a row with a negative value is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/buckets.hpp"
#include "codec/fixed/embedding.hpp"
#include "codec/fixed/row_code.hpp"
#include "mixture/mixture_model.hpp"

namespace featpress::fixed {

/// Gain code g stands for 2^((first_level + g) / kLevelsPerOctave).
struct GainGrid {
  static constexpr int kLevelsPerOctave = 4, kMaxBits = 7;

  static double to_level(double gain);
  std::uint32_t get_escape() const { return (1U << bits) - 1; }
  /// The nearest code, or the escape if none is near.
  std::uint32_t encode(double gain) const;
  float decode(std::uint32_t code) const;

  int bits = 0, first_level = 0;
};

/// The fields at the end of a code.
struct CodeTrailer {
  float factor;  ///< Of the coefficients.
  std::uint16_t cluster;
  bool is_escaped;
};

struct CodeTrailers {
  std::vector<CodeTrailer> list;
  Buckets<std::uint32_t> buckets;  ///< By cluster.
};

class QuantizerModel {
 public:
  QuantizerModel(std::size_t n_features, std::size_t bytes_per_vector, std::uint64_t seed);
  static QuantizerModel fit(const InputRows& rows, std::size_t bytes_per_vector, std::uint64_t seed,
                            unsigned threads);

  void write(ByteWriter& writer) const;
  static QuantizerModel read(ByteReader& reader);

  const Embedding& get_embedding() const { return embedding_; }
  std::size_t get_code_size() const { return code_size_; }
  std::size_t count_clusters() const { return mixture_ ? mixture_->cluster_count() : 0; }
  /// The expected product of a vector with its decoded one, over its squared norm. With several
  /// clusters there is no such factor, and this gives 1.
  double get_shrinkage() const {
    return count_clusters() > 1 ? 1 : 1 - codes_.back().get_relative_error();
  }
  /// Rows in a call of encode() or decode() that give each transform a batch.
  std::size_t get_chunk_size() const;

  /// Overwrites `vectors`.
  void encode(EmbeddedRows& vectors, MatrixView<std::uint8_t> codes) const;
  void decode(MatrixView<const std::uint8_t> codes, MatrixView<float> vectors) const;

  // The steps of decode(), for a caller that compares coefficients instead of vectors.
  CodeTrailers read_trailers(MatrixView<const std::uint8_t> codes) const;
  /// The result is in `workspace`, and is followed by 16 zeros.
  std::span<const float> decode_coefficients(const std::uint8_t* code, CodeTrailer trailer,
                                             Workspace& workspace) const;
  /// True if decode() raises values to a lower bound, so that it is not linear in the coefficients.
  bool is_clamping() const { return !lower_bounds_.empty(); }
  /// Writes the vector that a cluster's coefficients of 0 stand for.
  void write_mean(std::size_t cluster, float* vector) const;
  /// Rotates vectors in place to their clusters' axes, in float. `factors` absorb their scaling.
  void rotate_to_axes(std::span<const std::uint16_t> clusters, MatrixView<float> vectors,
                      std::span<double> factors) const;

 private:
  QuantizerModel(Embedding embedding, std::size_t code_size,
                 std::vector<std::uint8_t> stored_mixture, std::uint8_t flags);

  /// The bits that are left for the row code.
  std::size_t count_row_bits(bool is_escaped) const;
  std::size_t get_code_index(std::size_t cluster, bool is_escaped) const {
    return mixture_ ? 2 * cluster + (is_escaped ? 1 : 0) : 0;
  }
  void fit_codes();
  bool is_below_bounds(const float* vector, double factor) const;
  /// Turns vectors into their coefficients, with new factors, and returns their clusters.
  std::vector<std::uint16_t> analyze(EmbeddedRows& vectors) const;
  /// Applies its cluster's transform to each row i in `buckets`. load(i) returns its leading
  /// values, followed by zeros to a multiple of 16. store(i, values, factor) receives the result as
  /// their product. Without `is_precise`, the transforms are rounded to 16 bits.
  void transform(const Buckets<std::uint32_t>& buckets, mixture::Transform::Direction direction,
                 bool is_precise, const auto& load, const auto& store) const;
  /// The forward transforms, in place; `factors` absorb the rows' scaling.
  void transform_rows(std::span<const std::uint16_t> clusters, bool is_precise,
                      MatrixView<float> rows, std::span<double> factors) const;
  /// True if the code is finer than the 16-bit transforms.
  bool is_fine() const { return count_row_bits(false) > 8 * embedding_.get_dimension(); }
  /// Applies rotation_ or its inverse in place, if there is one.
  void rotate(mixture::Transform::Direction direction, MatrixView<float> rows) const;
  void encode_row(const float* coefficients, double factor, std::size_t cluster, bool is_escaped,
                  Workspace& workspace, std::uint8_t* code) const;

  Embedding embedding_;
  std::size_t code_size_;
  std::vector<std::uint8_t> stored_mixture_;
  std::unique_ptr<const mixture::MixtureModel> mixture_;
  /// A low-rank basis leaves most coordinates as they are, so this first makes them Gaussian.
  std::optional<OrthoProjection> rotation_;
  /// The vector of a zero row, if rows are nonnegative.
  std::vector<float> lower_bounds_;
  int water_level_ = 0, cluster_bits_ = 0;
  GainGrid gains_;
  std::vector<RowCode> codes_;
};

}  // namespace featpress::fixed
