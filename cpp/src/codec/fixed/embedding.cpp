#include "codec/fixed/embedding.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "codec/fixed/row_code.hpp"
#include "kernels/vector.hpp"
#include "linalg/outliers.hpp"
#include "linalg/product.hpp"
#include "mixture/fit.hpp"
#include "support/checks.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress {

std::size_t count_rows(const InputRows& rows) {
  return std::visit(
      [](const auto& matrix) -> std::size_t {
        if constexpr (requires { matrix.view; }) {
          return std::max<std::size_t>(matrix.view.row_starts.size(), 1) - 1;
        } else {
          return matrix.rows;
        }
      },
      rows);
}

std::size_t count_features(const InputRows& rows) {
  return std::visit(
      [](const auto& matrix) -> std::size_t {
        if constexpr (requires { matrix.view; }) {
          return matrix.n_features;
        } else {
          return matrix.cols;
        }
      },
      rows);
}

namespace fixed {
namespace {

/// Vectors' norms stay within these, so that every scale factor is a normal float.
constexpr double kMaxNorm = 0x1p120, kMinNorm = 0x1p-120;
constexpr std::size_t kChunkValues = 1 << 16, kMaxChunkRows = 256;
constexpr std::size_t kMinCheckedRows = 64;

template <class T>
using Projected = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T, class Index>
void check_sparse_row(const SparseRows<T, Index>& rows, std::size_t row, const char* name) {
  const auto& [values, columns, starts] = rows.view;
  require(starts[row] >= 0 && starts[row] <= starts[row + 1] &&
              static_cast<std::size_t>(starts[row + 1]) <= std::min(values.size(), columns.size()),
          name, " has invalid row starts at row ", row);
  for (auto i = static_cast<std::size_t>(starts[row]); std::cmp_less(i, starts[row + 1]); ++i) {
    require(static_cast<std::size_t>(columns[i]) < rows.n_features, name, " has column ",
            columns[i], " in row ", row, ", outside its ", rows.n_features, " features");
    require(std::isfinite(values[i]), name, " holds NaN or infinity in row ", row);
  }
}

template <class T>
Buffer<Projected<T>> project(const OrthoProjection& projection, MatrixView<const T> rows,
                             std::size_t begin, std::size_t end, const char* name) {
  Buffer<Projected<T>> projected((end - begin) * projection.n_components());
  try {
    projection.transform(
        rows.slice(begin, end),
        MatrixView<Projected<T>>{projected.data(), end - begin, projection.n_components()});
  } catch (const std::invalid_argument&) {
    // The projection numbered the row within the chunk.
    if constexpr (std::is_floating_point_v<T>) require_finite(name, rows.slice(begin, end), begin);
    throw;
  }
  return projected;
}

template <class T, class Index>
Buffer<T> project(const OrthoProjection& projection, const SparseRows<T, Index>& rows,
                  std::size_t begin, std::size_t end, const char* name) {
  for (std::size_t row = begin; row < end; ++row) check_sparse_row(rows, row, name);
  SparseView<T, Index> chunk = rows.view;
  chunk.row_starts = chunk.row_starts.subspan(begin, end - begin + 1);
  Buffer<T> projected((end - begin) * projection.n_components());
  projection.transform(chunk,
                       MatrixView<T>{projected.data(), end - begin, projection.n_components()});
  return projected;
}

template <class T>
void widen_row(MatrixView<const T> rows, std::size_t row, const char* /*name*/,
               std::span<double> out) {
  std::copy_n(rows.row(row), out.size(), out.begin());
}

template <class T, class Index>
void widen_row(const SparseRows<T, Index>& rows, std::size_t row, const char* name,
               std::span<double> out) {
  check_sparse_row(rows, row, name);
  std::ranges::fill(out, 0);
  for (Index i = rows.view.row_starts[row]; i < rows.view.row_starts[row + 1]; ++i)
    out[rows.view.columns[i]] += rows.view.values[i];
}

double compute_norm(std::span<const double> row) {
  return std::sqrt(dot(row.data(), row.data(), row.size()));
}

}  // namespace

Embedding::Embedding(std::size_t n_features, std::size_t dimension, std::uint64_t seed,
                     bool is_normalized, bool is_projected)
    : n_features_(n_features), dimension_(dimension), seed_(seed), is_normalized_(is_normalized) {
  require(n_features > 0, "n_features must be at least 1, got 0");
  if (is_projected) projection_.emplace(n_features, dimension, seed);
}

Embedding::Embedding(std::size_t n_features, std::size_t bit_count, std::uint64_t seed,
                     bool is_normalized)
    : Embedding(n_features, std::min(n_features, bit_count), seed, is_normalized, true) {}

std::size_t Embedding::plan_dimension(std::size_t n_features, std::size_t bit_count) {
  if (n_features <= kMaxLearnedDimension) return n_features;
  return std::clamp<std::size_t>(bit_count, 64, kMaxLearnedDimension);
}

template <class Visit>
void Embedding::visit_rows(const InputRows& rows, std::size_t begin, std::size_t end,
                           const char* name, const Visit& visit) const {
  Buffer<double> storage(dimension_);
  const std::span<double> row(storage);
  const auto finish_row = [&](std::size_t i) {
    const double norm = compute_norm(row);
    if (!(norm <= std::numeric_limits<float>::max())) {
      if (!projection_)
        require_finite(name, MatrixView<const double>{row.data(), 1, row.size()}, i);
      require(is_normalized_ && std::isfinite(norm), name,
              " has a norm too large for float32 in row ", i);
    }
    if (is_normalized_ && norm > 0) {
      for (double& value : row) value *= 1 / norm;
    }
    visit(i, row, is_normalized_ && norm == 0);
  };
  std::visit(
      [&](const auto& matrix) {
        decltype(project(*projection_, matrix, begin, end, name)) projected;
        if (projection_) projected = project(*projection_, matrix, begin, end, name);
        for (std::size_t i = begin; i < end; ++i) {
          if (projection_) {
            std::copy_n(&projected[(i - begin) * dimension_], dimension_, row.begin());
          } else {
            widen_row(matrix, i, name, row);
          }
          finish_row(i);
        }
      },
      rows);
}

Embedding Embedding::fit(const InputRows& rows, std::size_t sample_count, std::size_t bit_count,
                         std::uint64_t seed, bool is_normalized, unsigned threads,
                         TrainingSample& sample) {
  require(count_rows(rows) > 0, "X must have at least one row to fit on");
  const std::size_t n_features = count_features(rows);
  const std::size_t dimension = plan_dimension(n_features, bit_count);
  Embedding embedding(n_features, dimension, seed, is_normalized, dimension < n_features);
  sample.row_indices = sample_stratified(count_rows(rows), sample_count, seed);
  sample.row_count = sample.row_indices.size();
  sample.dimension = dimension;
  sample.values.resize(sample.row_count * dimension);

  // Rows are first stored as differences from one of them, which floats hold well at any offset.
  std::vector<double> origin(dimension);
  const auto load_sample = [&](const Embedding& loader) {
    parallel_for(sample.row_count, kMaxChunkRows, threads, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        loader.visit_rows(rows, sample.row_indices[i], sample.row_indices[i] + 1, "X",
                          [&](std::size_t, std::span<const double> row, bool) {
                            for (std::size_t j = 0; j < dimension; ++j)
                              sample.values[i * dimension + j] =
                                  static_cast<float>(row[j] - origin[j]);
                          });
      }
    });
  };
  if (!embedding.projection_) {
    load_sample(make_identity(dimension));
    sample.row_indices =
        mixture::select_training_rows(mixture::Rows(sample.get_view(), sample.row_indices), false)
            .list_source_indices();
    sample.row_count = sample.row_indices.size();
    sample.values.resize(sample.row_count * dimension);
  }
  embedding.visit_rows(rows, sample.row_indices[0], sample.row_indices[0] + 1, "X",
                       [&](std::size_t, std::span<const double> row, bool) {
                         std::ranges::copy(row, origin.begin());
                       });
  load_sample(embedding);

  const auto count = static_cast<double>(sample.row_count);
  std::vector<double> mean(dimension), squares(dimension);
  for (std::size_t i = 0; i < sample.values.size(); i += dimension) {
    for (std::size_t j = 0; j < dimension; ++j) mean[j] += sample.values[i + j];
  }
  for (double& value : mean) value /= count;
  for (std::size_t i = 0; i < sample.values.size(); i += dimension) {
    for (std::size_t j = 0; j < dimension; ++j)
      squares[j] += (sample.values[i + j] - mean[j]) * (sample.values[i + j] - mean[j]);
  }
  for (std::size_t j = 0; j < dimension; ++j) embedding.center_.push_back(origin[j] + mean[j]);
  // Rows that do not vary have only their norm to give a scale.
  double scale = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0) / count);
  if (scale == 0) scale = compute_norm(embedding.center_);
  require(std::isfinite(scale), "X has values too large for float32");
  embedding.is_trained_ = true;
  embedding.scale_ = scale > 0 ? scale : 1;
  for (std::size_t i = 0; i < sample.values.size(); i += dimension) {
    for (std::size_t j = 0; j < dimension; ++j)
      sample.values[i + j] =
          static_cast<float>((sample.values[i + j] - mean[j]) / embedding.scale_);
  }
  return embedding;
}

void Embedding::check_columns(const InputRows& rows) const {
  if (is_trained_ || n_features_ > kMaxLearnedDimension || count_rows(rows) < kMinCheckedRows)
    return;
  const std::vector<std::size_t> row_indices =
      sample_stratified(count_rows(rows), kMinCheckedRows, 0);
  const Embedding identity = make_identity(n_features_);
  std::vector<float> values;
  for (const std::size_t i : row_indices) {
    identity.visit_rows(rows, i, i + 1, "X", [&](std::size_t, std::span<const double> row, bool) {
      values.insert(values.end(), row.begin(), row.end());
    });
  }
  const MatrixView<const float> sample{values.data(), row_indices.size(), n_features_};
  reject_outliers("X", sample, {find_outliers(sample).columns, {}}, row_indices);
}

std::vector<double> Embedding::find_offset(const InputRows& rows, double max_ratio) const {
  // Welford's algorithm, since the variance may be far below the rounding of the squared norms.
  std::vector<double> mean(dimension_);
  double count = 0, scatter = 0;
  for (const std::size_t i : sample_stratified(count_rows(rows), kMaxChunkRows, 0)) {
    visit_rows(rows, i, i + 1, "X", [&](std::size_t, std::span<const double> row, bool) {
      ++count;
      for (std::size_t j = 0; j < dimension_; ++j) {
        const double difference = row[j] - mean[j];
        mean[j] += difference / count;
        scatter += difference * (row[j] - mean[j]);
      }
    });
  }
  if (!(scatter > 0 && scatter / count < max_ratio * dot(mean.data(), mean.data(), dimension_)))
    mean.clear();
  return mean;
}

void Embedding::write(ByteWriter& writer) const {
  writer.put<std::uint64_t>(n_features_);
  writer.put(static_cast<std::uint32_t>(dimension_));
  writer.put(seed_);
  writer.put(scale_);
  writer.put_array(center_.data(), center_.size());
}

std::size_t read_feature_count(ByteReader& reader) {
  const auto n_features = reader.get<std::uint64_t>();
  require_format(n_features > 0 && n_features <= OrthoProjection::kMaxFeatures,
                 "the model is corrupt: it has ", n_features, " features");
  return n_features;
}

Embedding Embedding::skip_projection() const {
  require(projection_.has_value(), "a model fitted on rows of at most ", kMaxLearnedDimension,
          " features does not project them; pass the rows themselves");
  Embedding embedding = *this;
  embedding.projection_.reset();
  embedding.n_features_ = dimension_;
  return embedding;
}

Embedding Embedding::read(ByteReader& reader, bool is_normalized) {
  const std::size_t n_features = read_feature_count(reader);
  const std::size_t dimension = reader.get<std::uint32_t>();
  require_format(
      dimension > 0 && dimension <= std::min<std::size_t>(n_features, kMaxLearnedDimension),
      "the model is corrupt: it maps ", n_features, " features to ", dimension);
  const auto seed = reader.get<std::uint64_t>();
  Embedding embedding(n_features, dimension, seed, is_normalized, dimension < n_features);
  embedding.is_trained_ = true;
  embedding.scale_ = reader.get<double>();
  embedding.center_ = reader.get_array<double>(dimension);
  require_format(
      embedding.scale_ > 0 && std::isfinite(embedding.scale_ + compute_norm(embedding.center_)),
      "the model is corrupt: its scale or center is invalid");
  return embedding;
}

double Embedding::get_projection_factor() const {
  return is_normalized_ ? 1 : static_cast<double>(n_features_) / static_cast<double>(dimension_);
}

void Embedding::check_width(const InputRows& rows, const char* name) const {
  require(count_features(rows) == n_features_, name, " must have ", n_features_, " features, got ",
          count_features(rows));
}

std::size_t Embedding::get_chunk_size() const {
  return std::clamp<std::size_t>(kChunkValues / dimension_, 1, kMaxChunkRows);
}

void Embedding::embed(const InputRows& rows, std::size_t begin, std::size_t end,
                      const EmbedOptions& options, EmbeddedRows& out) const {
  out.stride = pad_length(dimension_);
  out.values.assign((end - begin) * out.stride, 0.0F);
  out.factors.resize(end - begin);
  out.is_zero.resize(end - begin);
  out.center_products.assign(options.is_centered ? 0 : end - begin, 0.0);
  visit_rows(
      rows, begin, end, options.name, [&](std::size_t i, std::span<double> row, bool is_zero) {
        if (options.is_centered) {
          for (std::size_t j = 0; j < center_.size(); ++j) row[j] -= center_[j];
        } else {
          out.center_products[i - begin] = dot(row.data(), center_.data(), center_.size());
        }
        const double norm = compute_norm(row) / scale_;
        require(!options.is_centered || norm <= kMaxNorm, options.name, " has a norm in row ", i,
                " that is over 2^120",
                is_trained() ? " times the spread of the rows that the model was fitted on" : "");
        int exponent = 0;
        std::frexp(std::max({norm, options.min_factor, kMinNorm}), &exponent);
        const double factor = std::ldexp(1.0, exponent), inverse = 1 / (factor * scale_);
        float* const values = out.get_row(i - begin);
        for (std::size_t j = 0; j < dimension_; ++j)
          values[j] = static_cast<float>(row[j] * inverse);
        out.factors[i - begin] = factor;
        out.is_zero[i - begin] = is_zero;
      });
}

void Embedding::restore(MatrixView<float> vectors, MatrixView<float> rows) const {
  const MatrixView<float> unscaled = projection_ ? vectors : rows;
  for (std::size_t i = 0; i < vectors.rows; ++i) {
    if (!center_.empty()) {
      kernels::active<kernels::VectorKernels>().restore(vectors.row(i), dimension_, scale_,
                                                        center_.data(), unscaled.row(i));
    } else if (unscaled.data != vectors.data) {
      std::copy_n(vectors.row(i), dimension_, unscaled.row(i));
    }
  }
  if (projection_) projection_->adjoint(MatrixView<const float>(vectors), rows);
}

}  // namespace fixed
}  // namespace featpress
