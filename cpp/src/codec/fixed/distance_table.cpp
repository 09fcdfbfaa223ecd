#include "codec/fixed/distance_table.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "linalg/product.hpp"

namespace featpress::fixed {
namespace {

/// Beyond this, a matrix product is faster than one dot product per query.
constexpr std::size_t kMaxUnbatchedQueries = 3;
/// Queries, and codes, in one product, which keeps its result in the L2 cache.
constexpr std::size_t kBatchSize = 256;
/// A row this near the origin has lost its norm to cancellation, and the cosine divides by it.
constexpr double kMinUncancelledShare = 0.01;

std::vector<double> compute_squared_norms(const EmbeddedRows& rows, std::size_t dimension) {
  std::vector<double> norms;
  for (std::size_t i = 0; i < rows.factors.size(); ++i) {
    const float* const row = &rows.values[i * rows.stride];
    norms.push_back(compute_products(row, row, dimension).squared_norm * rows.factors[i] *
                    rows.factors[i]);
  }
  return norms;
}

/// Moves a vector of extreme length to where its square is a normal float. Returns the factor that
/// restores it, and its new squared norm.
std::pair<double, float> rescale_extreme(std::span<float> vector) {
  const auto measure = [&] {
    return compute_products(vector.data(), vector.data(), vector.size()).squared_norm;
  };
  const float squared_norm = measure();
  if (squared_norm >= 0x1p-80F && squared_norm <= 0x1p80F) return {1, squared_norm};
  const float scale = squared_norm < 1 ? 0x1p80F : 0x1p-80F;
  for (float& value : vector) value *= scale;
  return {1 / scale, measure()};
}

bool should_decode_vectors(const QuantizerModel& model, std::size_t query_count,
                           std::size_t code_count) {
  if (model.count_clusters() == 0) return query_count > 4 * kMaxUnbatchedQueries;
  // A code's transform costs as much as dimension / 8 dot products, and half of a query's
  // transform.
  return model.is_clamping() || 8 * query_count > model.get_embedding().get_dimension() ||
         2 * (query_count + 1) * model.count_clusters() > code_count;
}

}  // namespace

DistanceTable::DistanceTable(const QuantizerModel& model, const InputRows& queries, Metric metric,
                             std::size_t code_count)
    : model_(model),
      metric_(metric),
      dimension_(model.get_embedding().get_dimension()),
      query_count_(count_rows(queries)),
      decodes_vectors_(should_decode_vectors(model, query_count_, code_count)),
      unit_(model.get_embedding().get_scale() * model.get_embedding().get_scale()) {
  const Embedding& embedding = model.get_embedding();
  const std::size_t n_features = embedding.get_feature_count();
  EmbeddedRows vectors;
  embedding.embed(queries, 0, query_count_, {"queries", metric == Metric::l2}, vectors);
  query_norms_ = compute_squared_norms(vectors, dimension_);
  for (const double product : vectors.center_products) center_products_.push_back(product / unit_);
  if (embedding.is_reducing() && n_features > kMaxLearnedDimension) {
    projection_factor_ = embedding.get_projection_factor();
    // A center is not shrunk, so only distances about it can be corrected by one factor.
    if (metric != Metric::cosine || !embedding.is_trained())
      inverse_shrinkage_ = 1 / model.get_shrinkage();
  } else if (embedding.is_reducing()) {
    // The part of a query outside the projection is as far from every decoded row.
    EmbeddedRows whole;
    Embedding::make_identity(n_features).embed(queries, 0, query_count_, {"queries"}, whole);
    query_norms_ = compute_squared_norms(whole, n_features);
  }

  // The cosine needs the norms of the rows themselves, not those of their vectors.
  std::vector<double> origin(dimension_);
  if (metric == Metric::cosine) {
    std::ranges::transform(embedding.get_center(), origin.begin(),
                           [&](double center) { return -center / embedding.get_scale(); });
  }
  operands_.stride = vectors.stride;
  if (decodes_vectors_ || model.count_clusters() == 0) {
    add_cluster(vectors, nullptr, origin);
    return;
  }
  std::vector<float> mean(vectors.stride);
  std::vector<std::uint16_t> clusters;
  for (std::size_t cluster = 0; cluster < model.count_clusters(); ++cluster) {
    model.write_mean(cluster, mean.data());
    add_cluster(vectors, mean.data(), origin);
    clusters.resize(operands_.factors.size(), static_cast<std::uint16_t>(cluster));
  }
  model.rotate_to_axes(clusters,
                       {operands_.values.data(), clusters.size(), dimension_, operands_.stride},
                       operands_.factors);
}

void DistanceTable::add_cluster(const EmbeddedRows& queries, const float* mean,
                                std::span<const double> origin) {
  operands_.values.insert(operands_.values.end(), queries.values.begin(), queries.values.end());
  for (std::size_t i = 0; i < query_count_; ++i) {
    const float* const query = &queries.values[i * queries.stride];
    operands_.factors.push_back(queries.factors[i]);
    mean_products_.push_back(
        mean ? queries.factors[i] * compute_products(query, mean, dimension_).dot : 0);
  }
  Buffer<double> offset(dimension_);
  for (std::size_t j = 0; j < dimension_; ++j) offset[j] = (mean ? mean[j] : 0) - origin[j];
  mean_products_.push_back(dot(offset.data(), offset.data(), dimension_));
  const double norm = std::sqrt(mean_products_.back()), inverse = norm > 0 ? 1 / norm : 0;
  operands_.values.resize(operands_.values.size() + operands_.stride, 0.0F);
  std::ranges::transform(offset, operands_.get_row(operands_.factors.size()),
                         [=](double value) { return static_cast<float>(value * inverse); });
  operands_.factors.push_back(norm);
}

double DistanceTable::compute_row_norm(std::size_t cluster, double factor,
                                       std::span<const float> coefficients,
                                       double squared_norm) const {
  const std::size_t index = cluster * (query_count_ + 1) + query_count_;
  const double norm = factor * factor * squared_norm + mean_products_[index];
  if (operands_.factors[index] == 0 || metric_ == Metric::ip) return norm;
  const float* const mean = get_operand(index);
  const double mean_factor = operands_.factors[index];
  const double total =
      norm + 2 * factor * mean_factor *
                 compute_products(mean, coefficients.data(), coefficients.size()).dot;
  if (total > kMinUncancelledShare * norm || metric_ == Metric::l2) return total;
  double sum = 0;
  for (std::size_t j = 0; j < dimension_; ++j) {
    const double value =
        mean_factor * mean[j] + (j < coefficients.size() ? factor * coefficients[j] : 0);
    sum += value * value;
  }
  return sum;
}

void DistanceTable::convert(std::size_t query, std::span<const double> row_norms,
                            double* values) const {
  const double query_norm = query_norms_[query], gain = inverse_shrinkage_,
               unit = unit_ * projection_factor_;
  if (metric_ == Metric::l2) {
    for (std::size_t i = 0; i < row_norms.size(); ++i)
      values[i] = std::max(query_norm + (row_norms[i] - 2 * values[i]) * gain, 0.0) * unit;
    return;
  }
  const double center_product = center_products_[query];
  for (std::size_t i = 0; i < row_norms.size(); ++i) {
    const double product = values[i] * gain + center_product;
    const double squared_norms = query_norm * row_norms[i] * gain;
    if (metric_ == Metric::ip) {
      values[i] = product * unit;
    } else {
      values[i] = squared_norms > 0 ? std::clamp(product / std::sqrt(squared_norms), -1.0, 1.0) : 0;
    }
  }
}

double DistanceTable::compare_row(std::size_t cluster, double factor,
                                  std::span<const float> coefficients,
                                  MatrixView<double> column) const {
  kernels::VectorProducts products{};
  for (std::size_t query = 0, index = cluster * (query_count_ + 1); query < query_count_;
       ++query, ++index) {
    products = compute_products(get_operand(index), coefficients.data(), coefficients.size());
    column(query, 0) = mean_products_[index] + factor * operands_.factors[index] * products.dot;
  }
  return compute_row_norm(cluster, factor, coefficients, products.squared_norm);
}

void DistanceTable::compare_batch(MatrixView<const float> vectors, std::span<const double> factors,
                                  std::span<const double> row_norms, MatrixView<double> out) const {
  const PackedMatrix<float> packed(transposed(vectors));
  const MatrixView<const float> queries{get_operand(0), query_count_, dimension_, operands_.stride};
  Buffer<float> products(std::min(kBatchSize, query_count_) * vectors.rows);
  for (std::size_t first = 0; first < query_count_; first += kBatchSize) {
    const std::size_t end = std::min(first + kBatchSize, query_count_);
    multiply<float>(queries.slice(first, end), packed,
                    {products.data(), end - first, vectors.rows});
    for (std::size_t query = first; query < end; ++query) {
      const float* const line = &products[(query - first) * vectors.rows];
      const double query_factor = operands_.factors[query];
      for (std::size_t i = 0; i < vectors.rows; ++i)
        out(query, i) = line[i] * query_factor * factors[i];
      convert(query, row_norms, out.row(query));
    }
  }
}

void DistanceTable::fill_from_coefficients(MatrixView<const std::uint8_t> codes,
                                           MatrixView<double> out) const {
  const CodeTrailers trailers = model_.read_trailers(codes);
  Workspace workspace(codes.cols, dimension_);
  std::vector<double> row_norms(codes.rows);
  // Rows of one cluster share their tables and their branches.
  for (const std::uint32_t i : trailers.buckets.order) {
    const CodeTrailer trailer = trailers.list[i];
    row_norms[i] = compare_row(trailer.cluster, trailer.factor,
                               model_.decode_coefficients(codes.row(i), trailer, workspace),
                               out.columns(i, i + 1));
  }
  for (std::size_t query = 0; query < query_count_; ++query)
    convert(query, row_norms, out.row(query));
}

void DistanceTable::fill_from_vectors(MatrixView<float> vectors, MatrixView<double> out) const {
  const bool is_batched = query_count_ > kMaxUnbatchedQueries;
  std::vector<double> factors(vectors.rows), row_norms(vectors.rows);
  for (std::size_t i = 0; i < vectors.rows; ++i) {
    const std::span vector(vectors.row(i), dimension_);
    const auto [factor, squared_norm] = rescale_extreme(vector);
    factors[i] = factor;
    row_norms[i] = is_batched ? compute_row_norm(0, factor, vector, squared_norm)
                              : compare_row(0, factor, vector, out.columns(i, i + 1));
  }
  if (is_batched) return compare_batch(vectors, factors, row_norms, out);
  for (std::size_t query = 0; query < query_count_; ++query)
    convert(query, row_norms, out.row(query));
}

void DistanceTable::fill(MatrixView<const std::uint8_t> codes, MatrixView<double> out) const {
  if (!decodes_vectors_) return fill_from_coefficients(codes, out);
  Buffer<float> storage(codes.rows * operands_.stride, 0.0F);
  const MatrixView<float> vectors{storage.data(), codes.rows, dimension_, operands_.stride};
  model_.decode(codes, vectors);
  for (std::size_t first = 0; first < codes.rows; first += kBatchSize) {
    const std::size_t end = std::min(first + kBatchSize, codes.rows);
    fill_from_vectors(vectors.slice(first, end), out.columns(first, end));
  }
}

}  // namespace featpress::fixed
