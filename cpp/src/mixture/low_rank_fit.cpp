// One Gaussian for wide or few rows: leading principal axes, and a diagonal covariance for the
// remainder. The rank minimizes the description length of the basis plus the expected rows.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>

#include "linalg/decompositions.hpp"
#include "linalg/moments.hpp"
#include "mixture/fit.hpp"
#include "mixture/goal.hpp"
#include "support/checks.hpp"
#include "support/sampling.hpp"

namespace featpress::mixture {
namespace {

constexpr std::size_t kMaxValidationRows = 512;
/// Variances are measured on at least this many rows: training rows supplement validation rows.
constexpr std::size_t kMinMeasuredRows = 256;
/// In units of 4^exponent. No practical rate resolves a smaller variance.
constexpr double kVarianceFloor = 1e-9;
/// The rate per value for which the rank is chosen. Axes that matter only above it are omitted.
constexpr double kReferenceBits = 2;
constexpr double kNatsPerByte = 8 * std::numbers::ln2;

struct RowSplit {
  RowSplit(std::size_t row_count, std::uint64_t seed)
      : validation(sample_stratified(row_count,
                                     std::min(ceil_div(row_count, 8), kMaxValidationRows), seed)) {
    for (std::size_t row = 0; row < row_count; ++row) {
      if (row_count == 1 || !std::ranges::binary_search(validation, row)) training.push_back(row);
    }
  }

  std::vector<std::size_t> validation, training;
};

/// A single cluster with the center and exponent of the training rows, and no levels yet.
Clusters make_clusters(const Rows& rows, const RowSplit& split) {
  const std::size_t n = rows.n_features();
  std::vector<double> sums(n);
  std::vector<float> center(n);
  double squared_deviation = 0;
  std::visit(
      [&](const auto& matrix) {
        for (const std::size_t row : split.training) {
          for (std::size_t j = 0; j < n; ++j) sums[j] += matrix(row, j);
        }
        for (std::size_t j = 0; j < n; ++j)
          center[j] = static_cast<float>(sums[j] / static_cast<double>(split.training.size()));
        for (std::size_t row = 0; row < matrix.rows; ++row) {
          for (std::size_t j = 0; j < n; ++j) sums[j] = matrix(row, j) - double{center[j]};
          squared_deviation += dot(sums.data(), sums.data(), n);
        }
      },
      rows.view());
  require(std::sqrt(squared_deviation) < std::numeric_limits<float>::max() / 2,
          "the values of X are too large for float32 arithmetic; scale them down");
  const double deviation = std::sqrt(squared_deviation / static_cast<double>(rows.size() * n));
  return {choose_exponent(center, deviation),
          center,
          {{0, 0, std::vector<std::int16_t>(n), {}}},
          {1 << kFrequencyBits}};
}

/// The listed rows, less the center, in units of 2^exponent.
Buffer<float> center_rows(const Rows& rows, std::span<const std::size_t> row_indices,
                          const Clusters& clusters) {
  const std::vector<std::uint32_t> order(row_indices.begin(), row_indices.end());
  Buffer<float> values(order.size() * rows.n_features());
  kernels::ValueRange range;
  rows.center(order.data(), {}, clusters.center.data(), std::ldexp(1.0f, -clusters.exponent),
              {values.data(), order.size(), rows.n_features()}, range);
  return values;
}

/// Estimates the variance of each coordinate of new rows, as reflections are applied.
class VarianceEstimator {
 public:
  VarianceEstimator(const Rows& rows, const RowSplit& split, const Clusters& clusters)
      : validation_count_(split.validation.size()) {
    std::vector<std::size_t> row_indices = split.validation;
    const std::size_t missing = kMinMeasuredRows - std::min(kMinMeasuredRows, validation_count_);
    for (const std::size_t i : sample_stratified(split.training.size(), missing, 0))
      row_indices.push_back(split.training[i]);
    values_ = center_rows(rows, row_indices, clusters);
    rows_ = {values_.data(), row_indices.size(), rows.n_features()};
  }

  void apply(const BlockReflector& reflector, unsigned threads) { reflector.apply(rows_, threads); }

  /// Indexed by coordinate. The last `rank` are those of the principal axes.
  std::vector<double> estimate_variances(std::size_t rank) const {
    const std::size_t n = rows_.cols, remainder = n - rank;
    const auto count = static_cast<double>(rows_.rows);
    std::vector<double> variances(n), fourth_moments(n);
    double validation_variance = 0;
    for (std::size_t i = 0; i < rows_.rows; ++i) {
      for (std::size_t j = 0; j < n; ++j) {
        const double square = double{rows_(i, j)} * rows_(i, j);
        variances[j] += square;
        fourth_moments[j] += square * square;
      }
      if (i + 1 != validation_count_) continue;
      validation_variance = std::accumulate(variances.data(), variances.data() + remainder, 0.0) /
                            static_cast<double>(validation_count_ * remainder);
    }
    for (double& variance : variances) variance /= count;

    // Ledoit-Wolf shrinkage of the remainder's variances towards their mean. Training rows have too
    // little variance there, so the mean comes from the validation rows alone.
    const double mean = std::accumulate(variances.data(), variances.data() + remainder, 0.0) /
                        static_cast<double>(remainder);
    double noise = 0, dispersion = 0;
    for (std::size_t j = 0; j < remainder; ++j) {
      noise += std::max(fourth_moments[j] / count - variances[j] * variances[j], 0.0) / count;
      dispersion += (variances[j] - mean) * (variances[j] - mean);
    }
    const double weight = dispersion > noise && rows_.rows >= 8 ? 1 - noise / dispersion : 0;
    for (std::size_t j = 0; j < remainder; ++j)
      variances[j] =
          validation_variance * (weight > 0 ? 1 + weight * (variances[j] / mean - 1) : 1);
    return variances;
  }

 private:
  std::size_t validation_count_;
  Buffer<float> values_;
  MatrixView<float> rows_;
};

/// The variance of the error at which reverse water-filling spends kReferenceBits per value.
double find_water_variance(std::span<const double> variances) {
  const Clusters clusters{
      0, {}, {{0, 0, {}, variances_to_levels(variances)}}, {1 << kFrequencyBits}};
  return level_to_variance(
      find_water_level(clusters, kReferenceBits * static_cast<double>(variances.size())));
}

class LowRankFit {
 public:
  LowRankFit(const Rows& rows, std::size_t expected_row_count, const MixtureOptions& options)
      : rows_(rows),
        expected_row_count_(static_cast<double>(expected_row_count)),
        threads_(options.threads),
        split_(rows.size(), options.seed),
        clusters_(make_clusters(rows, split_)),
        basis_{.n_features = rows.n_features()} {}

  Rows gather_validation_rows() const { return rows_.gather(split_.validation); }

  MixtureParameters compute_parameters() {
    const std::size_t n = rows_.n_features();
    Buffer<float> axes = split_.training.size() < n ? compute_axes_from_gram_matrix()
                                                    : compute_axes_from_covariance();
    const std::vector<double> variances = select_rank({axes.data(), axes.size() / n, n});
    order_remainder(variances);
    round_center(variances);
    Cluster& cluster = clusters_.list[0];
    for (const std::uint16_t coordinate : basis_.list_coordinates())
      cluster.levels.push_back(variance_to_level(variances[coordinate]));
    return {clusters_, cluster, {basis_}};
  }

 private:
  /// In nats, up to a constant.
  double compute_entropy(double variance) const { return std::log(variance + water_variance_) / 2; }

  /// The nats that `rank` axes add to the model, per expected row.
  double compute_model_cost(std::size_t rank) const {
    return kNatsPerByte * static_cast<double>(basis_.count_bytes(rank)) / expected_row_count_;
  }

  /// The best rank for the training rows, which bounds that for new rows. `scale` converts
  /// `eigenvalues` to variances. Sets the water variance and the basis's fine rank.
  std::size_t choose_max_rank(std::span<const double> eigenvalues, double scale) {
    const std::size_t n = rows_.n_features(), count = eigenvalues.size();
    // With fewer rows than features, the weak eigenvalues hold the variance of all other axes.
    const double weak_variance =
        eigenvalues[3 * count / 4] * scale * static_cast<double>(count) / static_cast<double>(n);
    std::vector<double> variances(n, std::max(weak_variance, 0.0));
    for (std::size_t k = 0; k < count; ++k) variances[k] = std::max(eigenvalues[k] * scale, 0.0);
    water_variance_ = std::max(find_water_variance(variances), kVarianceFloor);
    basis_.fine_rank = choose_fine_rank(variances, water_variance_);

    std::vector<double> remainder_sums(n);
    std::partial_sum(variances.rbegin(), variances.rend(), remainder_sums.rbegin());
    std::size_t best_rank = 0;
    double leading_cost = 0, best_cost = std::numeric_limits<double>::infinity();
    for (std::size_t rank = 0; rank < count && rank + 1 < n; ++rank) {
      const auto remainder = static_cast<double>(n - rank);
      const double cost = compute_model_cost(rank) + leading_cost +
                          remainder * compute_entropy(remainder_sums[rank] / remainder);
      if (cost < best_cost) {
        best_cost = cost;
        best_rank = rank;
      }
      leading_cost += compute_entropy(variances[rank]);
    }
    return best_rank;
  }

  Buffer<float> compute_axes_from_covariance() {
    const std::size_t n = rows_.n_features();
    const Moments moments = std::visit(
        [&](const auto& matrix) { return row_moments(matrix, split_.training, threads_); },
        rows_.view());
    const double scale =
        std::ldexp(1 / static_cast<double>(moments.count), -2 * clusters_.exponent);
    return compute_leading_eigenvectors(
        {moments.scatter.data(), n, n},
        [&](std::span<const double> values) { return choose_max_rank(values, scale); }, threads_);
  }

  // If u is an eigenvector of X·Xᵀ, then Xᵀ·u is one of Xᵀ·X.
  Buffer<float> compute_axes_from_gram_matrix() {
    const std::size_t n = rows_.n_features(), count = split_.training.size();
    const Buffer<float> values = center_rows(rows_, split_.training, clusters_);
    const MatrixView<const float> centered{values.data(), count, n};
    const std::vector<double> gram = [&] {
      Buffer<float> product(count * count);
      multiply<float>(centered, transposed(centered), {product.data(), count, count},
                      {.threads = threads_});
      return std::vector<double>(product.begin(), product.end());
    }();
    const Buffer<float> weights = compute_leading_eigenvectors(
        {gram.data(), count, count},
        [&](std::span<const double> eigenvalues) {
          return choose_max_rank(eigenvalues, 1 / static_cast<double>(count));
        },
        threads_);
    const std::size_t rank = weights.size() / count;
    Buffer<float> axes(rank * n);
    multiply<float>(MatrixView<const float>{weights.data(), rank, count}, centered,
                    {axes.data(), rank, n}, {.threads = threads_});
    return axes;
  }

  /// Rounds the leading `axes` that lower the validated cost, and returns the variances after them.
  std::vector<double> select_rank(MatrixView<float> axes) {
    VarianceEstimator estimator(rows_, split_, clusters_);
    std::vector<double> best_variances;
    std::size_t best_rank = 0;
    for (double best_cost = std::numeric_limits<double>::infinity();;) {
      std::vector<double> variances = estimator.estimate_variances(basis_.rank);
      double cost = compute_model_cost(basis_.rank);
      for (const double variance : variances) cost += compute_entropy(variance);
      if (cost < best_cost) {
        best_cost = cost;
        best_rank = basis_.rank;
        best_variances = std::move(variances);
      }
      if (basis_.rank == axes.rows) break;
      const std::size_t count =
          std::min({1 + basis_.rank / 4, BlockReflector::kBlockSize, axes.rows - basis_.rank});
      estimator.apply(append_axes(basis_, axes, count, threads_), threads_);
    }
    basis_.rank = best_rank;
    basis_.fine_rank = std::min(basis_.fine_rank, best_rank);
    basis_.directions.resize(basis_.count_values(best_rank));
    return best_variances;
  }

  // A codec skips trailing axes of low variance, which saves each about 0.01 nats per row.
  void order_remainder(std::span<const double> variances) {
    const std::span remainder = variances.first(variances.size() - basis_.rank);
    const auto [lowest, highest] = std::ranges::minmax(remainder);
    if (highest <= 8 * lowest || 0.01 * expected_row_count_ < 2 * kNatsPerByte) return;
    basis_.remainder_order.resize(remainder.size());
    std::iota(basis_.remainder_order.begin(), basis_.remainder_order.end(), 0);
    std::ranges::sort(basis_.remainder_order, {}, [&](std::uint16_t coordinate) {
      return std::pair(-remainder[coordinate], coordinate);
    });
  }

  /// Rounds the center to 8 bits if that adds little to the codes, and less than it saves.
  void round_center(std::span<const double> variances) {
    const std::size_t n = rows_.n_features();
    const float unit = choose_center_unit(clusters_.center);
    std::vector<float> rounded(n), errors(n);
    for (std::size_t j = 0; j < n; ++j) {
      rounded[j] = std::round(clusters_.center[j] / unit) * unit;
      errors[j] = std::ldexp(rounded[j] - clusters_.center[j], -clusters_.exponent);
    }
    for (std::size_t first = 0; first < basis_.rank; first += BlockReflector::kBlockSize) {
      const std::size_t end = std::min(basis_.rank, first + BlockReflector::kBlockSize);
      basis_.make_reflector(first, end, BlockReflector::Order::first_to_last)
          .apply({errors.data(), 1, n});
    }
    double mean_cost = 0;  // In nats per value.
    for (std::size_t j = 0; j < n; ++j)
      mean_cost +=
          errors[j] * errors[j] / (2 * variances[j] + kVarianceFloor) / static_cast<double>(n);
    if (mean_cost < std::min(0.001, 3 * kNatsPerByte / expected_row_count_))
      clusters_.center = std::move(rounded);
  }

  Rows rows_;
  double expected_row_count_;
  unsigned threads_;
  RowSplit split_;
  Clusters clusters_;
  Basis basis_;
  double water_variance_ = kVarianceFloor;
};

}  // namespace

FittedMixture fit_low_rank(const Rows& rows, std::size_t expected_row_count,
                           const MixtureOptions& options) {
  const kernels::Compander compander = choose_compander(rows, options.goal);
  LowRankFit fit(compander.bend != 0 ? rows.compand(compander) : rows, expected_row_count, options);
  MixtureParameters parameters = fit.compute_parameters();
  set_gains(parameters, options.goal);
  FittedMixture fitted{parameters, std::nullopt};
  // Half a million values show the distribution of coefficients.
  const std::size_t count = std::min(options.max_validation_rows, (1 << 19) / rows.n_features());
  if (count > 0) fitted.validation = {parameters, fit.gather_validation_rows().sample(count)};
  fitted.parameters.clusters.compander = compander;
  return fitted;
}

}  // namespace featpress::mixture
