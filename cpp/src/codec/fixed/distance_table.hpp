// Distances from queries to the rows that a Quantizer's codes decode to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/fixed/quantizer_model.hpp"
#include "featpress/neighbors.hpp"

namespace featpress::fixed {

/// A code stands for the vector mean + factor · (coefficients times axes). For few queries and many
/// codes, the queries are rotated to each cluster's axes, and only coefficients are decoded.
/// Otherwise the codes are decoded to vectors, which then count as the coefficients of one cluster
/// with a mean of zero and the coordinate axes.
class DistanceTable {
 public:
  /// `model` must outlive this. `code_count` is the total of all calls of fill().
  DistanceTable(const QuantizerModel& model, const InputRows& queries, Metric metric,
                std::size_t code_count);

  /// `out` is (queries, codes). Any number of threads may call this.
  void fill(MatrixView<const std::uint8_t> codes, MatrixView<double> out) const;

 private:
  /// Appends one cluster's operands, without rotating them. `mean` is null for zeros.
  void add_cluster(const EmbeddedRows& queries, const float* mean, std::span<const double> origin);
  const float* get_operand(std::size_t index) const {
    return &operands_.values[index * operands_.stride];
  }

  void fill_from_coefficients(MatrixView<const std::uint8_t> codes, MatrixView<double> out) const;
  /// May rescale `vectors`, which are decoded codes.
  void fill_from_vectors(MatrixView<float> vectors, MatrixView<double> out) const;
  /// The squared norm that the metric needs of a row whose coefficients have `squared_norm`.
  double compute_row_norm(std::size_t cluster, double factor, std::span<const float> coefficients,
                          double squared_norm) const;
  /// Writes one row's product with each query, and returns compute_row_norm().
  double compare_row(std::size_t cluster, double factor, std::span<const float> coefficients,
                     MatrixView<double> column) const;
  /// Writes the distances to factors[i] · vectors[i], by one matrix product.
  void compare_batch(MatrixView<const float> vectors, std::span<const double> factors,
                     std::span<const double> row_norms, MatrixView<double> out) const;
  /// Turns a query's products with rows into its distances, in place.
  void convert(std::size_t query, std::span<const double> row_norms, double* values) const;

  const QuantizerModel& model_;
  Metric metric_;
  std::size_t dimension_, query_count_;
  bool decodes_vectors_;
  /// For each cluster the queries, and then its mean measured from the origin of the rows' norms.
  EmbeddedRows operands_;
  /// For each query its product with the cluster's mean, and then that mean's squared norm.
  std::vector<double> mean_products_;
  std::vector<double> query_norms_;  ///< Squared.
  std::vector<double> center_products_;
  double unit_, projection_factor_ = 1, inverse_shrinkage_ = 1;
};

}  // namespace featpress::fixed
