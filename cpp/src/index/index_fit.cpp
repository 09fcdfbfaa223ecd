// Learns an index's lists and transforms from a sample.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "base/buckets.hpp"
#include "index/calibration.hpp"
#include "index/state.hpp"
#include "linalg/decompositions.hpp"
#include "linalg/moments.hpp"
#include "mixture/fit.hpp"
#include "neighbors/kmeans.hpp"
#include "support/checks.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

using namespace ivf;
using fixed::RowCode;

constexpr std::size_t kMaxSampleValues = 48 << 20;
constexpr std::size_t kMinRowsPerList = 24, kRowsPerList = 64;
constexpr std::size_t kKmeansIterations = 10;
/// Above this, rotating a query once per transform takes longer than their smaller error saves.
constexpr std::size_t kMaxLocalDimension = 192;
constexpr std::size_t kMaxMatrixDimension = 2048;

struct IndexPlan {
  IndexPlan(std::size_t n_features, std::size_t bytes_per_vector, const IndexFitOptions& options)
      : expected_row_count(options.expected_row_count),
        bit_count(fixed::count_code_bits(bytes_per_vector)),
        dimension(fixed::Embedding::plan_dimension(n_features, bit_count)) {
    require(n_features > 0, "X must have at least one feature");
    require(options.n_lists <= kMaxListCount, "n_lists must be at most ", kMaxListCount, ", got ",
            options.n_lists);
    const auto rows = static_cast<double>(options.expected_row_count),
               d = static_cast<double>(dimension);
    code_bytes = rows * static_cast<double>(bytes_per_vector);
    // Scoring a centroid costs about as much as scanning a few rows. The centroids may take a
    // 24th of the codes' memory, and a few thousand rows are quickest to scan whole.
    const double lists =
        rows < 2000 ? 1 : std::min(2 * std::sqrt(rows), code_bytes / 24 / (d + 60));
    list_count = options.n_lists
                     ? options.n_lists
                     : std::clamp<std::size_t>(static_cast<std::size_t>(lists), 1, kMaxListCount);
    // Each doubling of the transforms saves about 0.04 bits per value, and each takes d² bytes.
    const double transforms = dimension <= kMaxLocalDimension ? rows * 0.007 / d : 1;
    transform_count = static_cast<std::size_t>(std::clamp(transforms, 1.0, 128.0));
    sample_count = std::max(
        {kRowsPerList * list_count, 24 * dimension * transform_count, std::size_t{100'000}});
    sample_count = std::min(sample_count,
                            std::max(kMaxSampleValues / dimension, kMinRowsPerList * list_count));
  }

  std::size_t expected_row_count, bit_count, dimension, list_count, transform_count, sample_count;
  double code_bytes;
};

MatrixView<const float> view_rows(std::span<const float> values, std::size_t dimension) {
  return {values.data(), values.size() / dimension, dimension};
}

/// Counts up to `limit`.
std::size_t count_distinct(MatrixView<const float> rows, std::size_t limit) {
  std::unordered_set<std::string> distinct;
  std::vector<float> row(rows.cols);
  for (std::size_t i = 0; i < rows.rows && distinct.size() < limit; ++i) {
    std::transform(rows.row(i), rows.row(i) + rows.cols, row.begin(),
                   [](float value) { return value + 0.0F; });
    distinct.emplace(reinterpret_cast<const char*>(row.data()), row.size() * sizeof(float));
  }
  return distinct.size();
}

/// At most `count` k-means centroids, and the nearest one to each row.
struct Clustering {
  Clustering(MatrixView<const float> rows, std::size_t count, std::uint64_t seed, unsigned threads)
      : labels(rows.rows) {
    const RowSample<float> sample(rows, kRowsPerList * count + 4096, seed);
    size = count_distinct(sample.view(), count);
    centroids = detail::kmeans(sample.view(), size, seed, kKmeansIterations, threads);
    std::vector<double> distances(rows.rows);
    nearest(rows, view_rows(centroids, rows.cols), Metric::l2, {distances.data(), rows.rows, 1},
            {labels.data(), rows.rows, 1}, threads);
    squared_error =
        std::accumulate(distances.begin(), distances.end(), 0.0) / static_cast<double>(rows.rows);
    variances.resize(size);
    const Buckets<std::size_t> members(labels, size);
    for (std::size_t i = 0; i < rows.rows; ++i) {
      const auto label = static_cast<std::size_t>(labels[i]);
      variances[label] +=
          static_cast<float>(distances[i] / static_cast<double>(members[label].size()));
    }
  }

  std::size_t size;
  std::vector<float> centroids, variances;
  std::vector<std::int64_t> labels;
  double squared_error;
};

/// The scatter about the origin, which is what the code of a residual meets.
std::vector<double> compute_scatter(MatrixView<const float> rows,
                                    std::span<const std::size_t> indices, unsigned threads) {
  Moments moments = row_moments(rows, indices, threads);
  for (std::size_t i = 0; i < rows.cols; ++i) {
    for (std::size_t j = 0; j < rows.cols; ++j)
      moments.scatter[i * rows.cols + j] +=
          static_cast<double>(moments.count) * moments.mean[i] * moments.mean[j];
  }
  return std::move(moments.scatter);
}

class Fitter {
 public:
  /// `residuals` hold the training vectors, and end as their residuals.
  Fitter(MatrixView<float> residuals, const IndexPlan& plan, std::size_t list_count,
         std::uint64_t seed, unsigned threads)
      : residuals_(residuals),
        plan_(plan),
        seed_(seed),
        threads_(threads),
        lists_(residuals, list_count, seed, threads) {
    for (std::size_t i = 0; i < residuals.rows; ++i) {
      const float* const centroid = get_centroids().row(static_cast<std::size_t>(lists_.labels[i]));
      for (std::size_t j = 0; j < residuals.cols; ++j) residuals(i, j) -= centroid[j];
    }
    // Byte matrices err by 1% of a vector's norm, which must be small beside a residual's.
    is_precise_ = residuals.cols < 32 || lists_.squared_error < 1.0 / 30 ||
                  plan.bit_count > 8 * residuals.cols;
  }

  void fit(ModelParts& parts) {
    const std::size_t d = residuals_.cols, row_count = residuals_.rows;
    const std::size_t entry_bytes = is_precise_ ? sizeof(float) : 1;
    const std::size_t transform_count =
        std::min({plan_.transform_count / entry_bytes, lists_.size / 8, row_count / (8 * d)});
    const bool repays_matrix =
        d <= kMaxLocalDimension || static_cast<double>(d * d * entry_bytes) <= plan_.code_bytes / 6;
    parts.list_variances = lists_.variances;
    parts.list_transforms.assign(lists_.size, 0);
    if (transform_count >= 4) return fit_local(transform_count, parts);

    std::vector<double> variances;
    if (d <= kMaxMatrixDimension && row_count >= 4 * d && repays_matrix) {
      parts.rotation = fit_axes(compute_pooled_covariance(), variances);
    } else {
      parts.rotation = fit_leading_axes(variances);
    }
    auto [code, share] = fit_code(variances);
    parts.transforms.push_back({{}, ScannedCode(std::move(code))});
    parts.defaults.product_gain = static_cast<float>(1 / std::sqrt(share));
    parts.centroids =
        rotate_centroids([&](std::size_t) -> const Rotation& { return parts.rotation; });
  }

 private:
  MatrixView<const float> get_centroids() const {
    return view_rows(lists_.centroids, residuals_.cols);
  }

  /// Also returns the share of a residual's energy that its code explains.
  std::pair<RowCode, double> fit_code(std::span<const double> variances) const {
    RowCode code = RowCode::fit(variances, plan_.bit_count,
                                Model::choose_head_bits(plan_.bit_count, residuals_.cols));
    const auto coded = variances.first(code.get_coefficient_count());
    const double total = std::accumulate(variances.begin(), variances.end(), 0.0);
    const double share =
        (total > 0 ? std::accumulate(coded.begin(), coded.end(), 0.0) / total : 1) *
        (1 - code.get_relative_error());
    return {std::move(code), std::clamp(share, 1e-3, 1.0)};
  }

  /// Shrunk towards a sphere as far as rows are few, since new rows vary more along the weak axes.
  std::vector<double> compute_pooled_covariance() const {
    const std::size_t d = residuals_.cols;
    const auto count = static_cast<double>(residuals_.rows);
    std::vector<double> covariance = compute_scatter(
        residuals_, sample_stratified(residuals_.rows, residuals_.rows, 0), threads_);
    const double shrinkage = std::pow(static_cast<double>(d) / count, 2);
    for (double& value : covariance) value *= (1 - shrinkage) / count;
    for (std::size_t j = 0; j < d; ++j)
      covariance[j * d + j] += shrinkage * lists_.squared_error / static_cast<double>(d);
    return covariance;
  }

  Rotation fit_axes(const std::vector<double>& covariance, std::vector<double>& variances) const {
    const std::size_t d = residuals_.cols;
    Buffer<float> axes(d * d);
    variances.resize(d);
    symmetric_eigen({covariance.data(), d, d}, variances, {axes.data(), d, d});
    return Rotation(CompactMatrix(view_rows(axes, d), is_precise_));
  }

  Rotation fit_leading_axes(std::vector<double>& variances) const {
    // The mixture weighs an axis at half a byte per entry, and the rotation's reflectors take far
    // more.
    const std::size_t row_count = plan_.expected_row_count / 12 + 1;
    const MatrixView<const float> rows = residuals_;
    mixture::MixtureOptions options;
    options.seed = seed_;
    options.threads = threads_;
    mixture::MixtureParameters fitted =
        mixture::fit_low_rank(mixture::Rows(rows), row_count, options).parameters;
    for (const std::uint8_t level : fitted.clusters.list[0].levels)
      variances.push_back(
          std::ldexp(mixture::level_to_variance(level), 2 * fitted.clusters.exponent));
    const std::span remainder = std::span(variances).subspan(fitted.bases[0].rank);
    std::ranges::fill(remainder, std::accumulate(remainder.begin(), remainder.end(), 0.0) /
                                     static_cast<double>(remainder.size()));
    return {std::move(fitted.bases[0]), seed_};
  }

  CompactMatrix rotate_centroids(const auto& get_rotation) const {
    const std::size_t d = residuals_.cols, stride = fixed::pad_length(d);
    Buffer<float> centroid(stride, 0.0F), rotated(lists_.size * stride, 0.0F);
    for (std::size_t list = 0; list < lists_.size; ++list) {
      std::copy_n(get_centroids().row(list), d, centroid.begin());
      get_rotation(list).apply(centroid.data(), &rotated[list * stride]);
    }
    return {{rotated.data(), lists_.size, d, stride}, is_precise_};
  }

  void fit_local(std::size_t transform_count, ModelParts& parts) const {
    const std::size_t d = residuals_.cols;
    const Clustering groups(get_centroids(), transform_count, seed_, threads_);
    std::ranges::copy(groups.labels, parts.list_transforms.begin());
    std::vector<std::size_t> row_groups;
    row_groups.reserve(residuals_.rows);
    for (const std::int64_t list : lists_.labels) row_groups.push_back(parts.list_transforms[list]);
    const Buckets<std::size_t> members(row_groups, groups.size);

    const std::vector<double> pooled = compute_pooled_covariance();
    std::vector<std::optional<Transform>> transforms(groups.size);
    std::vector<double> shares(groups.size);
    parallel_for(groups.size, 1, threads_, [&](std::size_t group, std::size_t) {
      std::vector<double> covariance = compute_scatter(residuals_, members[group], 1), variances;
      const double prior_rows = static_cast<double>(d);
      for (std::size_t i = 0; i < d * d; ++i)
        covariance[i] = (covariance[i] + prior_rows * pooled[i]) /
                        (static_cast<double>(members[group].size()) + prior_rows);
      Rotation rotation = fit_axes(covariance, variances);
      auto [code, share] = fit_code(variances);
      transforms[group] = Transform{std::move(rotation), ScannedCode(std::move(code))};
      shares[group] = share / static_cast<double>(groups.size);
    });
    for (auto& transform : transforms) parts.transforms.push_back(std::move(*transform));
    parts.defaults.product_gain =
        static_cast<float>(1 / std::sqrt(std::accumulate(shares.begin(), shares.end(), 0.0)));
    parts.centroids = CompactMatrix(get_centroids(), is_precise_);
    parts.local_centroids = rotate_centroids([&](std::size_t list) -> const Rotation& {
      return parts.transforms[parts.list_transforms[list]].rotation;
    });
  }

  MatrixView<float> residuals_;
  IndexPlan plan_;
  std::uint64_t seed_;
  unsigned threads_;
  Clustering lists_;
  bool is_precise_;
};

}  // namespace

std::size_t Index::count_training_rows(std::size_t n_features, std::size_t bytes_per_vector,
                                       const IndexFitOptions& options) {
  return IndexPlan(n_features, bytes_per_vector, options).sample_count;
}

Index Index::fit(const InputRows& rows, std::size_t bytes_per_vector, const IndexFitOptions& given,
                 unsigned threads) {
  IndexFitOptions options = given;
  if (options.expected_row_count == 0) options.expected_row_count = count_rows(rows);
  const IndexPlan plan(count_features(rows), bytes_per_vector, options);
  fixed::TrainingSample sample;
  ModelParts parts{options.metric,
                   bytes_per_vector,
                   fixed::Embedding::fit(rows, plan.sample_count, plan.bit_count, options.seed,
                                         options.metric == Metric::cosine, threads, sample),
                   {},
                   {},
                   {},
                   {},
                   {},
                   {},
                   {}};

  // The calibration's queries must be new to the lists, or their neighbors would seem too close.
  const CalibrationSplit split(sample.row_count, options.expected_row_count, options.seed);
  std::vector<float> training = gather_rows(sample.get_view(), split.training_rows);
  const std::size_t row_count = split.training_rows.size();
  const std::size_t list_count =
      std::min(plan.list_count,
               options.n_lists ? row_count : std::max<std::size_t>(row_count / kMinRowsPerList, 1));
  Fitter({training.data(), row_count, plan.dimension}, plan, list_count, options.seed, threads)
      .fit(parts);
  training = {};

  Model model(std::move(parts));
  model.defaults = calibrate(model, sample, split, threads);
  return Index(std::make_unique<State>(std::move(model)));
}

}  // namespace featpress
