// From the caller's rows to the float vectors that are coded, and back: an optional seeded
// projection, optional normalization, and then (y - center) / scale.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "featpress/input_rows.hpp"
#include "featpress/ortho_projection.hpp"
#include "support/bytes.hpp"

namespace featpress::fixed {

/// Rows wider than this are projected before anything is learned from them.
constexpr std::size_t kMaxLearnedDimension = 4096;

/// Vector i is factors[i] · get_row(i). The rows have norms of at most 1, so that their squares
/// stay within the range of a float, and are padded to pad_length().
struct EmbeddedRows {
  float* get_row(std::size_t i) { return &values[i * stride]; }

  Buffer<float> values;
  std::size_t stride = 0;
  std::vector<double> factors;          ///< Powers of two.
  std::vector<bool> is_zero;            ///< Rows that could not be normalized.
  std::vector<double> center_products;  ///< Of uncentered rows with the center.
};

struct EmbedOptions {
  const char* name = "X";  ///< Of the argument, for errors.
  bool is_centered = true;
  double min_factor = 0;
};

/// Rows for fitting, as vectors.
struct TrainingSample {
  MatrixView<const float> get_view() const { return {values.data(), row_count, dimension}; }

  Buffer<float> values;
  std::size_t row_count = 0, dimension = 0;
  std::vector<std::size_t> row_indices;
};

/// Reads a stored n_features, and throws FormatError if it is out of range.
std::size_t read_feature_count(ByteReader& reader);

class Embedding {
 public:
  /// No training: a projection to at most `bit_count` dimensions.
  Embedding(std::size_t n_features, std::size_t bit_count, std::uint64_t seed, bool is_normalized);

  /// Leaves rows as they are.
  static Embedding make_identity(std::size_t dimension) {
    return {dimension, dimension, 0, false, false};
  }

  /// The number of dimensions that fit() keeps.
  static std::size_t plan_dimension(std::size_t n_features, std::size_t bit_count);

  /// Centers `sample_count` of the rows, scales them to a mean squared norm of 1, and returns them
  /// in `sample`. Leaves out rows with sentinel cells. Throws OutlierError on an id column, or
  /// on sentinel cells in most rows.
  static Embedding fit(const InputRows& rows, std::size_t sample_count, std::size_t bit_count,
                       std::uint64_t seed, bool is_normalized, unsigned threads,
                       TrainingSample& sample);

  void write(ByteWriter& writer) const;
  static Embedding read(ByteReader& reader, bool is_normalized);

  /// Throws OutlierError if a sample of the rows has an id column, which would take most of the
  /// precision of a code without training. Sentinel cells harm only their own rows there.
  void check_columns(const InputRows& rows) const;

  /// The mean of the projected rows if their variance is below `max_ratio` times its squared norm,
  /// and otherwise nothing. Copies of one row have no variance to lose, and give nothing too.
  std::vector<double> find_offset(const InputRows& rows, double max_ratio) const;
  /// `center` has `dimension` values, or none.
  void set_center(std::vector<double> center) { center_ = std::move(center); }

  /// The same embedding for rows that are projected already. Throws if it has no projection.
  Embedding skip_projection() const;

  std::size_t get_feature_count() const { return n_features_; }
  std::size_t get_dimension() const { return dimension_; }
  std::uint64_t get_seed() const { return seed_; }
  bool is_trained() const { return is_trained_; }
  bool has_projection() const { return projection_.has_value(); }
  bool is_reducing() const { return dimension_ < n_features_; }
  double get_scale() const { return scale_; }
  std::span<const double> get_center() const { return center_; }
  /// Turns products of projected rows into estimates of the products of the rows.
  double get_projection_factor() const;
  std::size_t count_bytes() const { return center_.size() * sizeof(double); }

  /// Throws unless `rows` have n_features columns.
  void check_width(const InputRows& rows, const char* name) const;
  /// Rows in a call of embed() or restore() that keep its scratch small.
  std::size_t get_chunk_size() const;

  /// Embeds rows [begin, end). Throws, naming the row, on NaN, infinity or a norm out of range.
  void embed(const InputRows& rows, std::size_t begin, std::size_t end, const EmbedOptions& options,
             EmbeddedRows& out) const;

  /// Writes the rows of the vectors, which it overwrites: the shortest ones if is_reducing().
  /// Both may be the same matrix unless has_projection().
  void restore(MatrixView<float> vectors, MatrixView<float> rows) const;

 private:
  Embedding(std::size_t n_features, std::size_t dimension, std::uint64_t seed, bool is_normalized,
            bool is_projected);

  /// Calls visit(i, y) with each row as `dimension` doubles, projected and normalized.
  template <class Visit>
  void visit_rows(const InputRows& rows, std::size_t begin, std::size_t end, const char* name,
                  const Visit& visit) const;

  std::size_t n_features_, dimension_;
  std::uint64_t seed_;
  bool is_normalized_, is_trained_ = false;
  std::optional<OrthoProjection> projection_;
  std::vector<double> center_;
  double scale_ = 1;
};

}  // namespace featpress::fixed
