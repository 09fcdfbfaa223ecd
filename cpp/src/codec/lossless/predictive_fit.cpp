// Fits the predictors one column at a time, since a column's features depend on its predictor.
// Least squares selects the terms, and Fisher scoring on a logistic likelihood refines the weights.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "codec/lossless/distribution_fit.hpp"
#include "codec/lossless/predictive_model.hpp"
#include "codec/lossless/sample_columns.hpp"
#include "codec/lossless/sparse_regression.hpp"
#include "kernels/lossless_regression.hpp"
#include "support/threads.hpp"

namespace featpress::lossless {

using namespace kernels::lossless;

namespace {

/// Terms come from the first column and from this many columns before the predicted one.
constexpr std::size_t kWindowColumns = 136;
/// A level also takes the errors of this many columns before.
constexpr std::size_t kLevelWindowColumns = 40;
/// The padding keeps different features of one row in different cache sets.
constexpr std::size_t kFeatureStride = kMaxProductRows + kLaneCount;
constexpr std::size_t kMaxMeanTermCount = 128, kMaxLevelTermCount = 64;
constexpr std::size_t kResidualSampleSize = 3 << 18;
constexpr double kLevelsPerNat = 256 / std::numbers::ln2;
/// The Fisher information of a logistic distribution about the logarithm of its scale.
constexpr double kLogScaleInformation = 1.43;

/// Accumulates a RegressionTarget over chunks of rows.
class TargetSums {
 public:
  explicit TargetSums(std::span<const std::uint16_t> features)
      : features_(features), products_(features.size()) {}

  void add_chunk(FeatureMatrix chunk, const std::int16_t* values) {
    kernels::active<RegressionKernels>().add_products(chunk, features_.data(), features_.size(),
                                                      values, 1, products_.data());
    std::int32_t sum = 0;
    std::uint32_t square_sum = 0;
    for (const std::int16_t value : std::span(values, chunk.row_count)) {
      sum += value;
      square_sum += static_cast<std::uint32_t>(value * value);
    }
    sum_ += sum;
    square_sum_ += square_sum;
    count_ += static_cast<double>(chunk.row_count);
  }

  RegressionTarget get_target(const FeatureMoments& moments) const {
    const double mean = sum_ / count_;
    RegressionTarget target{mean, square_sum_ / count_ - mean * mean, products_};
    for (std::size_t i = 0; i < features_.size(); ++i) {
      target.covariances[i] = products_[i] / count_ - mean * moments.means[features_[i]];
    }
    return target;
  }

 private:
  std::span<const std::uint16_t> features_;
  std::vector<double> products_;
  double count_ = 0, sum_ = 0, square_sum_ = 0;
};

class PredictorFitter {
 public:
  PredictorFitter(const SampleColumns& sample, const SymbolBoundaries& boundaries,
                  double total_row_count)
      : sample_(sample),
        boundaries_(boundaries),
        row_count_(sample.row_count),
        total_row_count_(total_row_count),
        slot_count_(std::min(sample.get_column_count(), kWindowColumns + 2)),
        chunk_size_(slot_count_ * kFeaturesPerColumn * kFeatureStride),
        features_(ceil_div(row_count_, kMaxProductRows) * chunk_size_),
        moments_(slot_count_ * kFeaturesPerColumn),
        slot_columns_(slot_count_),
        lower_(row_count_),
        upper_(row_count_),
        boundary_sums_(row_count_),
        means_(row_count_, 0),
        levels_(row_count_) {
    // In units of chi-square, a term must gain 12.5 to repay its 9 bits. For rows outside the
    // sample it must gain 1.5, or up to 12 in a small sample, where candidates correlate by chance.
    const auto count = static_cast<double>(sample.distinct_row_count);
    const double sampled_fraction = count / total_row_count;
    const double chance_gain = 1.5 + 10 * std::min(1.0, 1024 / count);
    min_relative_gain_ = std::lerp(chance_gain, 12.5, sampled_fraction) / count;
    // Selection inflates the weights that it keeps, hence several times their sampling variance.
    shrinkage_ = 4 * (1 - sampled_fraction) / count;
  }

  /// Appends the two predictors of `column`. Columns must be fitted in order.
  void fit_column(std::size_t column, std::vector<SparsePredictor>& predictors,
                  std::vector<ResidualSample>& residuals) {
    load_column(column);

    const std::size_t first_feature = get_slot(column) * kFeaturesPerColumn;
    std::vector<std::uint16_t> candidates(std::min(column + 1, slot_count_) * kFeaturesPerColumn);
    std::iota(candidates.begin(), candidates.end(), 0);
    update_moments(column, candidates);
    std::erase_if(candidates,
                  [&](std::size_t i) { return i / kFeaturesPerColumn == get_slot(column); });

    RegressionTarget value{moments_.means[first_feature],
                           moments_.covariances[first_feature * (moments_.stride + 1)],
                           {}};
    for (const std::size_t i : candidates) {
      value.covariances.push_back(moments_.covariances[first_feature * moments_.stride + i]);
    }
    SparseRegression mean(moments_, candidates, value, min_relative_gain_, kMaxMeanTermCount);
    mean.transform(2, 0.75);  // From the first feature's units, rounded down, to positions.

    candidates = list_level_candidates(column, mean.get_selected());
    const RegressionTarget error = measure_errors(mean.quantize(0), candidates);
    SparseRegression level(moments_, candidates, error, min_relative_gain_, kMaxLevelTermCount);
    // A logistic scale is 0.72 times the mean error. The slope is that of a damped logarithm.
    const double mean_error = std::max(error.mean, 1.0);
    const int reference_level = static_cast<int>(
        std::clamp(kLevelsPerNat * std::log(16 * kLogisticScale / (0.72 * mean_error)), 0.0,
                   double{kMaxLevel}));
    const double slope = -0.8 * kLevelsPerNat / mean_error;
    level.transform(slope, reference_level - slope * error.mean);

    const double scale =
        4096 * kLogisticScale / ((256 + reference_level % 256) << reference_level / 256);
    refine_weights(mean, level, reference_level, scale);

    const double mean_noise = scale * std::numbers::sqrt3;
    const double level_noise = kLevelsPerNat / std::sqrt(kLogScaleInformation);
    mean.shrink(shrinkage_ * mean_noise * mean_noise);
    level.shrink(shrinkage_ * level_noise * level_noise);

    // Near the optimum, where rounding errors cost as much as one more bit per weight would.
    const double tolerance = 0.75 / std::sqrt(total_row_count_);
    const SparsePredictor mean_predictor = mean.quantize(tolerance * mean_noise);
    const SparsePredictor level_predictor = level.quantize(tolerance * level_noise);
    for_each_chunk(row_count_, [&](std::size_t first, FeatureMatrix chunk) {
      predict_means(mean_predictor, first, chunk);
    });
    collect_residuals(level_predictor, residuals);
    compute_features(column);
    predictors.push_back(renumber_features(mean_predictor));
    predictors.push_back(renumber_features(level_predictor));
  }

 private:
  /// Features are kept in a ring of slots, one per column. Column 0 keeps its slot.
  std::size_t get_slot(std::size_t column) const {
    return column == 0 ? 0 : 1 + (column - 1) % (slot_count_ - 1);
  }

  /// The mean's features and the errors of recent columns. Other features add little to a level.
  std::vector<std::uint16_t> list_level_candidates(
      std::size_t column, std::span<const std::uint16_t> mean_features) const {
    std::vector<std::uint16_t> candidates(mean_features.begin(), mean_features.end());
    for (std::size_t earlier = column - std::min(column, kLevelWindowColumns); earlier < column;
         ++earlier) {
      const auto error_feature =
          static_cast<std::uint16_t>(get_slot(earlier) * kFeaturesPerColumn + 2);
      if (std::ranges::count(mean_features, error_feature) == 0)
        candidates.push_back(error_feature);
    }
    return candidates;
  }

  SparsePredictor renumber_features(SparsePredictor predictor) const {
    for (Term& term : predictor.terms) {
      const auto index = term.feature_index;
      term.feature_index = static_cast<std::uint16_t>(slot_columns_[index / kFeaturesPerColumn] *
                                                          kFeaturesPerColumn +
                                                      index % kFeaturesPerColumn);
    }
    std::ranges::sort(predictor.terms, {}, &Term::feature_index);
    return predictor;
  }

  /// Calls body(first_row, features) for chunks of the first `row_count` rows that fit in L2.
  template <class Body>
  void for_each_chunk(std::size_t row_count, const Body& body) {
    for (std::size_t first = 0; first < row_count; first += kMaxProductRows) {
      body(first, FeatureMatrix{&features_[first / kMaxProductRows * chunk_size_], kFeatureStride,
                                std::min(kMaxProductRows, row_count - first)});
    }
  }

  void load_column(std::size_t column) {
    using Limits = std::numeric_limits<std::int16_t>;
    slot_columns_[get_slot(column)] = column;
    const std::uint8_t* symbols = sample_.get_column(column);
    const std::uint8_t* maxima = sample_.get_column(0);
    const std::uint8_t unbounded_bits = sample_.has_row_maximum && column > 0 ? 0 : 255;
    for (std::size_t i = 0; i < row_count_; ++i) {
      const int lower = boundaries_[symbols[i]], upper = boundaries_[symbols[i] + 1];
      boundary_sums_[i] = static_cast<std::int16_t>(lower + upper);
      // Branches on these two conditions would be mispredicted.
      const int is_smallest = symbols[i] == 0,
                is_largest = symbols[i] == (maxima[i] | unbounded_bits);
      lower_[i] = static_cast<std::int16_t>(lower + is_smallest * (Limits::min() - lower));
      upper_[i] = static_cast<std::int16_t>(upper + is_largest * (Limits::max() - upper));
    }
    // The first two features do not depend on the means, which are still the previous column's.
    compute_features(column);
  }

  void compute_features(std::size_t column) {
    for_each_chunk(row_count_, [&](std::size_t first, FeatureMatrix chunk) {
      chunk.data += get_slot(column) * kFeaturesPerColumn * chunk.stride;
      kernels_.compute_features(&boundary_sums_[first], &means_[first], chunk);
    });
  }

  /// Adds the four features that are newly final: the last two of the previous column, and the
  /// first two of `column`. `known` lists all features in use, from zero.
  void update_moments(std::size_t column, std::span<const std::uint16_t> known) {
    const std::size_t previous =
        get_slot(std::max<std::size_t>(column, 1) - 1) * kFeaturesPerColumn;
    const std::size_t current = get_slot(column) * kFeaturesPerColumn;
    const std::array added{previous + 2, previous + 3, current, current + 1};
    std::vector<double> products(known.size() * added.size());
    std::array<double, added.size()> sums{};
    alignas(64) std::int16_t targets[added.size()][kMaxProductRows];
    for_each_chunk(row_count_, [&](std::size_t, FeatureMatrix chunk) {
      for (std::size_t t = 0; t < added.size(); ++t) {
        std::int32_t sum = 0;
        for (std::size_t i = 0; i < chunk.row_count; ++i) {
          targets[t][i] =
              static_cast<std::int16_t>(chunk.data[added[t] * chunk.stride + i] >> kProductShift);
          sum += targets[t][i];
        }
        sums[t] += sum;
      }
      kernels_.add_products(chunk, known.data(), known.size(), targets[0], added.size(),
                            products.data());
    });
    const auto count = static_cast<double>(row_count_);
    for (std::size_t t = 0; t < added.size(); ++t) moments_.means[added[t]] = sums[t] / count;
    for (std::size_t t = 0; t < added.size(); ++t) {
      for (const std::size_t i : known) {
        moments_.covariances[i * moments_.stride + added[t]] =
            moments_.covariances[added[t] * moments_.stride + i] =
                static_cast<float>(products[i * added.size() + t] / count -
                                   moments_.means[i] * moments_.means[added[t]]);
      }
    }
  }

  void predict_means(const SparsePredictor& predictor, std::size_t first, FeatureMatrix chunk) {
    kernels_.predict(predictor.get_view(), chunk, -kMaxPosition, kMaxPosition, &means_[first]);
  }

  void predict_levels(const SparsePredictor& predictor, std::size_t first, FeatureMatrix chunk) {
    kernels_.predict(predictor.get_view(), chunk, 0, kMaxLevel, &levels_[first]);
  }

  /// The absolute errors of `mean`, as a target for `candidates`.
  RegressionTarget measure_errors(const SparsePredictor& mean,
                                  std::span<const std::uint16_t> candidates) {
    TargetSums sums(candidates);
    for_each_chunk(row_count_, [&](std::size_t first, FeatureMatrix chunk) {
      predict_means(mean, first, chunk);
      alignas(64) std::int16_t errors[kMaxProductRows];
      for (std::size_t i = 0; i < chunk.row_count; ++i) {
        errors[i] = static_cast<std::int16_t>(
            std::min(std::abs((boundary_sums_[first + i] >> 1) - means_[first + i]), 2047));
      }
      sums.add_chunk(chunk, errors);
    });
    return sums.get_target(moments_);
  }

  /// One step of Fisher scoring. `scale` is the logistic scale at `reference_level`, in positions.
  void refine_weights(SparseRegression& mean, SparseRegression& level, int reference_level,
                      double scale) {
    const SparsePredictor level_predictor = level.quantize(0);

    TargetSums mean_sums(mean.get_selected()), level_sums(level.get_selected());
    double information = 0;
    for_each_chunk(row_count_, [&](std::size_t first, FeatureMatrix chunk) {
      predict_levels(level_predictor, first, chunk);
      alignas(64) std::int16_t mean_gradients[kMaxProductRows], scale_gradients[kMaxProductRows];
      information += kernels_.compute_gradients({&lower_[first], &upper_[first]}, &means_[first],
                                                &levels_[first], chunk.row_count, reference_level,
                                                mean_gradients, scale_gradients);
      level_sums.add_chunk(chunk, scale_gradients);
      mean_sums.add_chunk(chunk, mean_gradients);
    });
    // A logistic distribution's Fisher information about its mean is 1 / (3 scale²). Symbols that
    // cover a whole tail carry less, hence the longer step.
    information /= 3 * static_cast<double>(row_count_);
    mean.add_fit(mean_sums.get_target(moments_), 1.2 * scale / information / kGradientScale);
    level.add_fit(level_sums.get_target(moments_),
                  -kLevelsPerNat / kLogScaleInformation / kGradientScale);
  }

  void collect_residuals(const SparsePredictor& level, std::vector<ResidualSample>& residuals) {
    const std::size_t useful_count =
        round_up(kResidualSampleSize / sample_.get_column_count(), kRowTile);
    for_each_chunk(std::min(row_count_, useful_count), [&](std::size_t first, FeatureMatrix chunk) {
      predict_levels(level, first, chunk);
      alignas(64) std::int16_t lower[kMaxProductRows], upper[kMaxProductRows];
      kernels_.standardize(&lower_[first], &means_[first], &levels_[first], chunk.row_count, lower);
      kernels_.standardize(&upper_[first], &means_[first], &levels_[first], chunk.row_count, upper);
      const std::size_t start = residuals.size();
      residuals.resize(start + chunk.row_count);
      for (std::size_t i = 0; i < chunk.row_count; ++i) {
        residuals[start + i] = {means_[first + i], levels_[first + i], lower[i], upper[i]};
      }
    });
  }

  const RegressionKernels& kernels_ = kernels::active<RegressionKernels>();
  const SampleColumns& sample_;
  const SymbolBoundaries& boundaries_;
  std::size_t row_count_;
  double total_row_count_, min_relative_gain_, shrinkage_;
  std::size_t slot_count_, chunk_size_;
  Buffer<std::int16_t> features_;  ///< (chunks, slot_count_ · kFeaturesPerColumn, kFeatureStride).
  FeatureMoments moments_;
  std::vector<std::size_t> slot_columns_;
  /// For each row of the current column.
  Buffer<std::int16_t> lower_, upper_, boundary_sums_, means_, levels_;
};

}  // namespace

PredictiveModel PredictiveModel::fit(Bytes rows, const SymbolAlphabet& alphabet,
                                     std::size_t n_features, std::uint64_t total_row_count) {
  const SampleColumns sample = draw_sample(rows, alphabet, n_features, total_row_count);
  const auto row_count =
      static_cast<double>(std::max<std::uint64_t>(total_row_count, sample.distinct_row_count));
  PredictiveModel model;
  model.has_row_maximum = sample.has_row_maximum;
  model.boundaries = fit_boundaries(sample.histogram);
  PredictorFitter fitter(sample, model.boundaries, row_count);
  std::vector<ResidualSample> residuals;
  residuals.reserve(std::min(sample.symbols.size(), 2 * kResidualSampleSize));
  for (std::size_t column = 0; column < sample.get_column_count(); ++column) {
    fitter.fit_column(column, model.predictors, residuals);
    poll_interrupt();
  }
  model.distributions = fit_distributions(residuals, row_count * static_cast<double>(n_features));
  return model;
}

}  // namespace featpress::lossless
