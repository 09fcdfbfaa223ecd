#include "kernels/lossless_regression.hpp"

#include "kernels/lossless_prediction_lanes.hpp"

namespace featpress::kernels::lossless {
namespace {

using Floats = Batch<float>;

/// Adds `TermCount` terms to `sums`, while the features of `next_terms` are prefetched.
template <std::size_t TermCount>
[[gnu::always_inline]] inline void add_terms(const Term* terms, const Term* next_terms,
                                             FeatureMatrix features, std::int16_t* sums) {
  const std::int16_t *rows[TermCount], *next_rows[TermCount];
  Shorts weights[TermCount];
  for (std::size_t t = 0; t < TermCount; ++t) {
    rows[t] = features.data + terms[t].feature_index * features.stride;
    next_rows[t] = features.data + next_terms[t].feature_index * features.stride;
    weights[t] = Shorts(terms[t].weight);
  }
  for (std::size_t first = 0; first < features.row_count; first += kLaneCount) {
    for (const std::int16_t* row : next_rows) __builtin_prefetch(row + first);
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kLaneCount / kShortLanes; ++v) {
      const std::size_t i = first + v * kShortLanes;
      Shorts sum = load(sums + i);
      for (std::size_t t = 0; t < TermCount; ++t)
        sum += high_product(load(rows[t] + i), weights[t]);
      store(sums + i, sum);
    }
  }
}

// The features do not fit in L2, so this reads them a few at a time, unlike the coder.
void predict(const Predictor& predictor, FeatureMatrix features, std::int16_t low,
             std::int16_t high, std::int16_t* results) {
  constexpr std::size_t kTile = 4;
  const Term* terms = predictor.terms;
  for (std::size_t i = 0; i < features.row_count; i += kShortLanes)
    store(results + i, Shorts(predictor.bias));
  std::size_t t = 0;
  for (; t + kTile <= predictor.term_count; t += kTile) {
    add_terms<kTile>(terms + t, terms + smaller(t + kTile, predictor.term_count - kTile), features,
                     results);
  }
  for (; t < predictor.term_count; ++t) add_terms<1>(terms + t, terms + t, features, results);
  for (std::size_t i = 0; i < features.row_count; i += kShortLanes) {
    store(results + i, xsimd::min(xsimd::max(load(results + i), Shorts(low)), Shorts(high)));
  }
}

void compute_features(const std::int16_t* boundary_sums, const std::int16_t* means,
                      FeatureMatrix features) {
  for (std::size_t i = 0; i < features.row_count; i += kShortLanes) {
    store_features(load(boundary_sums + i), load(means + i), features.data + i, features.stride);
  }
}

template <std::size_t FeatureCount, std::size_t TargetCount>
[[gnu::always_inline]] inline void add_product_tile(FeatureMatrix features,
                                                    const std::uint16_t* indices,
                                                    const std::uint16_t* next_indices,
                                                    const std::int16_t* targets, double* products) {
  Ints sums[FeatureCount * TargetCount];
  for (Ints& sum : sums) sum = Ints(0);
  const std::int16_t *rows[FeatureCount], *next_rows[FeatureCount];
  for (std::size_t f = 0; f < FeatureCount; ++f) {
    rows[f] = features.data + indices[f] * features.stride;
    next_rows[f] = features.data + next_indices[f] * features.stride;
  }
  for (std::size_t first = 0; first < features.row_count; first += kLaneCount) {
    for (const std::int16_t* row : next_rows) __builtin_prefetch(row + first);
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kLaneCount / kShortLanes; ++v) {
      const std::size_t i = first + v * kShortLanes;
      Shorts values[FeatureCount];
      for (std::size_t f = 0; f < FeatureCount; ++f) values[f] = load(rows[f] + i) >> kProductShift;
#pragma GCC unroll 4
      for (std::size_t t = 0; t < TargetCount; ++t) {
        const Shorts target = load_once(targets + t * kMaxProductRows + i);
#pragma GCC unroll 4
        for (std::size_t f = 0; f < FeatureCount; ++f) {
          sums[f * TargetCount + t] =
              add_pair_products(sums[f * TargetCount + t], values[f], target);
        }
      }
    }
  }
#pragma GCC unroll 8
  for (std::size_t k = 0; k < FeatureCount * TargetCount; ++k) {
    products[k] += xsimd::reduce_add(xsimd::to_float(sums[k]));
  }
}

template <std::size_t FeatureCount, std::size_t TargetCount>
void add_product_tiles(FeatureMatrix features, const std::uint16_t* indices,
                       std::size_t index_count, const std::int16_t* targets, double* products) {
  std::size_t i = 0;
  for (; i + FeatureCount <= index_count; i += FeatureCount) {
    const std::size_t next = smaller(i + FeatureCount, index_count - FeatureCount);
    add_product_tile<FeatureCount, TargetCount>(features, indices + i, indices + next, targets,
                                                products + i * TargetCount);
  }
  for (; i < index_count; ++i) {
    add_product_tile<1, TargetCount>(features, indices + i, indices + i, targets,
                                     products + i * TargetCount);
  }
}

void add_products(FeatureMatrix features, const std::uint16_t* indices, std::size_t index_count,
                  const std::int16_t* targets, std::size_t target_count, double* products) {
  if (target_count == 1) {
    add_product_tiles<4, 1>(features, indices, index_count, targets, products);
  } else {
    add_product_tiles<2, kFeaturesPerColumn>(features, indices, index_count, targets, products);
  }
}

[[gnu::always_inline]] inline Floats clamp_floats(Floats values, float low, float high) {
  return xsimd::min(xsimd::max(values, Floats(low)), Floats(high));
}

[[gnu::flatten]] float compute_gradients(ObservedIntervals observed, const std::int16_t* means,
                                         const std::int16_t* levels, std::size_t row_count,
                                         int reference_level, std::int16_t* mean_gradients,
                                         std::int16_t* scale_gradients) {
  const Floats reference_scale = Floats(1) / get_inverse_scale(Ints(reference_level));
  const auto store_gradient = [](std::int16_t* to, Floats gradient) {
    store_narrowed<std::int16_t>(to, xsimd::nearbyint_as_int(gradient * kGradientScale));
  };
  Floats information(0);
  for (std::size_t i = 0; i < row_count; i += kIntLanes) {
    const Ints mean = load_sign_extended(means + i);
    const Floats inverse_scale = get_inverse_scale(load_sign_extended(levels + i));
    const auto get_residual = [&](const std::int16_t* positions) {
      return xsimd::to_float(load_sign_extended(positions + i) - mean) * inverse_scale *
             (1 / (4096 * kLogisticScale));
    };
    // Beyond these limits, the difference of the two probabilities is lost to rounding.
    const Floats lower = clamp_floats(get_residual(observed.lower), -12, 8);
    const Floats upper =
        clamp_floats(xsimd::max(get_residual(observed.upper), lower + 0.05F), -8, 12);
    const Floats below = Floats(1) / (xsimd::exp(-lower) + 1);
    const Floats up_to = Floats(1) / (xsimd::exp(-upper) + 1);
    const Floats weight = xsimd::min(inverse_scale * reference_scale, Floats(7));
    const Floats density_change = lower * below * (1 - below) - upper * up_to * (1 - up_to);
    information += weight * weight;
    store_gradient(mean_gradients + i, (below + up_to - 1) * weight);
    store_gradient(scale_gradients + i,
                   clamp_floats(density_change / xsimd::max(up_to - below, Floats(1e-7F)), -1, 6));
  }
  return xsimd::reduce_add(information);
}

void standardize(const std::int16_t* positions, const std::int16_t* means,
                 const std::int16_t* levels, std::size_t row_count, std::int16_t* residuals) {
  for (std::size_t i = 0; i < row_count; i += kIntLanes) {
    const Ints inverse_scale = xsimd::to_int(get_inverse_scale(load_sign_extended(levels + i)));
    const Ints position = load_sign_extended(positions + i);
    const Ints residual =
        standardize_position(position, load_sign_extended(means + i), inverse_scale);
    store_narrowed<std::int16_t>(
        residuals + i, xsimd::select(position < -kMaxPosition, Ints(0),
                                     xsimd::select(position > kMaxPosition,
                                                   Ints(kCellCount * kCellWidth), residual)));
  }
}

/// Returns the candidate that explains the most of the target's variance, and that `gain`.
std::size_t find_best_candidate(const SelectionProblem& problem, float& gain) {
  Floats best_gains(0), best_starts(0);
  for (std::size_t i = 0; i < problem.candidate_count; i += kIntLanes) {
    const Floats covariance = load(problem.covariances + i);
    const Floats gains = covariance * covariance / load(problem.variances + i);
    const auto is_better = gains > best_gains;
    best_gains = xsimd::select(is_better, gains, best_gains);
    best_starts = xsimd::select(is_better, Floats(static_cast<float>(i)), best_starts);
  }
  gain = xsimd::reduce_max(best_gains);
  const auto lane = static_cast<std::size_t>(__builtin_ctzll(bits_of(best_gains == gain)));
  return static_cast<std::size_t>(best_starts.get(lane)) + lane;
}

std::size_t select_terms(const SelectionProblem& problem) {
  constexpr std::size_t kVectors = kCandidateTile / kIntLanes;
  constexpr float kMinVariance = 0.01F;
  const std::size_t width = problem.candidate_count;
  float target_variance = problem.target_variance;
  std::size_t count = 0;
  for (; count < problem.max_term_count; ++count) {
    float gain = 0;
    const std::size_t best = find_best_candidate(problem, gain);
    if (gain <= problem.min_relative_gain * target_variance || gain >= target_variance) break;
    target_variance -= gain;
    const float pivot = __builtin_sqrtf(problem.variances[best]);
    const float coefficient = problem.covariances[best] / pivot;
    float* new_row = problem.factor + count * width;
    for (std::size_t i = 0; i < width; i += kCandidateTile) {
      Floats sums[kVectors];
      for (std::size_t v = 0; v < kVectors; ++v) {
        sums[v] = load(problem.gram + best * problem.gram_stride + i + v * kIntLanes);
      }
      for (const float* row = problem.factor; row < new_row; row += width) {
        const Floats weight(row[best]);
#pragma GCC unroll 8
        for (std::size_t v = 0; v < kVectors; ++v) {
          sums[v] = xsimd::fnma(weight, load(row + i + v * kIntLanes), sums[v]);
        }
      }
      for (std::size_t v = 0; v < kVectors; ++v) {
        const std::size_t j = i + v * kIntLanes;
        const Floats entry = sums[v] * (1 / pivot);
        const Floats variance = load(problem.variances + j) - entry * entry;
        store(new_row + j, entry);
        store(problem.covariances + j, load(problem.covariances + j) - entry * coefficient);
        store(problem.variances + j,
              xsimd::select(variance > kMinVariance, variance, Floats(__builtin_inff())));
      }
    }
    new_row[best] = pivot;
    problem.variances[best] = __builtin_inff();
    problem.selected[count] = static_cast<std::uint16_t>(best);
    problem.coefficients[count] = coefficient;
  }
  return count;
}

}  // namespace

const RegressionKernels RegressionKernels::FEATPRESS_KERNEL_SET{
    lossless::predict,           lossless::compute_features, lossless::add_products,
    lossless::compute_gradients, lossless::standardize,      lossless::select_terms};

}  // namespace featpress::kernels::lossless
