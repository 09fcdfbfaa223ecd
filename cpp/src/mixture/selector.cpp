#include "mixture/selector.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/buckets.hpp"
#include "support/memory.hpp"

namespace featpress::mixture {
namespace {

using kernels::kCandidates;

// Below this level, a deviation would measure only the rounding to 8 bits.
constexpr int kNoiseLevel = kUnitLevel - 37;
constexpr std::size_t kBlockRows = 32;

}  // namespace

Selector::Selector(const Clusters& clusters, GetAxes get_axes)
    : clusters_(clusters),
      get_axes_(std::move(get_axes)),
      kernels_(kernels::active<kernels::SelectionKernels>()),
      word_count_(ceil_div(clusters.n_features(), kernels_.integers_per_word)),
      axes_(clusters.list.size()) {
  const std::size_t n = clusters.n_features(), count = round_up(axes_.size(), 16);
  require_memory(4.0 * static_cast<double>(axes_.size() * word_count_ * round_up(n, 64)),
                 "encoding with this model");
  Buffer<float> means(n * count, 0.0f);
  mean_norms_.assign(count, 0x1p126f);
  for (std::size_t c = 0; c < axes_.size(); ++c) {
    const std::vector<float> offset = compute_mean_offset(c);
    for (std::size_t j = 0; j < n; ++j) means[j * count + c] = offset[j];
    mean_norms_[c] = std::inner_product(offset.begin(), offset.end(), offset.begin(), 0.0f);
  }
  means_ = round_columns({means.data(), n, count}, std::vector<float>(n).data());
  for (const float scale : means_.scales) mean_factors_.push_back(-2 * scale);
}

Selector::Columns Selector::round_columns(MatrixView<const float> vectors,
                                          const float* origin) const {
  const std::size_t run_count =
      kernels_.has_short_sums ? ceil_div(word_count_, kernels::kRunWords) : 1;
  Columns out{Buffer<std::int32_t>(vectors.cols * word_count_),
              Buffer<std::int32_t>(vectors.cols * run_count), Buffer<float>(vectors.cols),
              Buffer<float>(vectors.cols)};
  kernels_.round_columns(
      vectors, origin,
      {out.words.data(), out.bias_corrections.data(), out.scales.data(), out.offsets.data()});
  return out;
}

std::vector<float> Selector::compute_mean_offset(std::size_t cluster) const {
  const Cluster& stored = clusters_.list[cluster];
  const float scale = std::ldexp(stored.offset_scale, -clusters_.exponent);
  std::vector<float> offset(stored.offset.begin(), stored.offset.end());
  for (float& value : offset) value *= scale;
  return offset;
}

const Selector::Axes& Selector::get_rounded_axes(std::size_t cluster) const {
  return axes_[cluster].get([&] {
    const Cluster& stored = clusters_.list[cluster];
    const PaddedMatrix matrix = get_axes_(stored.transform);
    const std::size_t count = matrix.view().stride;
    // The mean is projected on the rounded axes too, so that their rounding error grows only with a
    // row's distance from it.
    Axes axes{round_columns(matrix.view().columns(0, count), compute_mean_offset(cluster).data()),
              Buffer<float>(count, 0.0f), Buffer<float>(count, 0.0f)};
    for (std::size_t k = 0; k < clusters_.n_features(); ++k) {
      axes.squared_scales[k] = axes.columns.scales[k] * axes.columns.scales[k];
      axes.precisions[k] =
          static_cast<float>(axes.squared_scales[k] / (2 * level_to_variance(stored.levels[k])));
    }
    return axes;
  });
}

Buffer<std::uint16_t> Selector::find_candidates(const kernels::RoundedRows& rows) const {
  Buffer<std::uint16_t> candidates(round_up(rows.words.rows, kBlockRows) * kCandidates);
  Buffer<std::int32_t> scratch(kBlockRows * rows.words.stride);
  kernels_.find_nearest(rows,
                        {means_.words.data(), mean_norms_.size(), means_.bias_corrections.data(),
                         mean_norms_.data(), mean_factors_.data()},
                        scratch.data(), candidates.data());
  candidates.resize(rows.words.rows * kCandidates);
  // Padding is among the nearest if there are fewer clusters than candidates.
  const auto last = static_cast<std::uint16_t>(axes_.size() - 1);
  for (std::uint16_t& candidate : candidates) candidate = std::min(candidate, last);
  return candidates;
}

// In nats, up to a constant.
Buffer<float> Selector::compute_costs(const kernels::RoundedRows& rows,
                                      std::span<const std::uint16_t> candidates,
                                      int water_level) const {
  const Buckets<std::uint32_t> pairs(candidates, axes_.size());
  const auto max_precision = static_cast<float>(1 / (2 * level_to_variance(water_level)));
  Buffer<float> costs(candidates.size());
  for (std::size_t first = 0; first < candidates.size();) {
    const std::size_t c = candidates[pairs.order[first]];
    first = pairs.starts[c + 1];
    const Axes& axes = get_rounded_axes(c);
    const Axes& next =
        get_rounded_axes(candidates[pairs.order[std::min(first, candidates.size() - 1)]]);
    kernels_.compute_costs(
        rows,
        {axes.columns.words.data(), axes.precisions.size(), axes.columns.bias_corrections.data(),
         axes.columns.offsets.data(), axes.precisions.data(), axes.squared_scales.data(),
         next.columns.words.data()},
        max_precision, pairs[c].data(), pairs[c].size(), costs.data());

    int level_sum = 0;
    for (const std::uint8_t level : clusters_.list[c].levels)
      level_sum += std::max(level, static_cast<std::uint8_t>(water_level));
    const float fixed_cost = kNatsPerLevel * static_cast<float>(level_sum) -
                             std::log(static_cast<float>(clusters_.frequencies[c]));
    for (const std::uint32_t pair : pairs[c]) costs[pair] += fixed_cost;
  }
  return costs;
}

void Selector::select(const Rows& rows, int water_level, std::span<std::uint16_t> best,
                      std::span<std::uint16_t> second) const {
  const std::size_t capacity = round_up(rows.size(), kBlockRows),
                    stride = round_up(word_count_, 16);
  const std::size_t padded_length = get_padded_length(rows.n_features());
  Buffer<std::int32_t> words(capacity * stride, 0);
  Buffer<float> scales(capacity, 0.0f), block(kBlockRows * padded_length, 0.0f);
  const kernels::RoundedRows rounded{{words.data(), rows.size(), word_count_, stride},
                                     scales.data()};
  for (std::size_t first = 0; first < rows.size(); first += kBlockRows) {
    std::uint32_t order[kBlockRows];
    std::iota(order, order + kBlockRows, first);
    const MatrixView<float> centered{block.data(), std::min(kBlockRows, rows.size() - first),
                                     rows.n_features(), padded_length};
    kernels::ValueRange range;
    rows.center(order, clusters_.compander, clusters_.center.data(),
                std::ldexp(1.0f, -clusters_.exponent), centered, range);
    kernels_.round_rows(centered, rounded, first);
  }

  const Buffer<std::uint16_t> candidates = find_candidates(rounded);
  const Buffer<float> costs =
      compute_costs(rounded, candidates, std::clamp(water_level, kNoiseLevel, kLevels - 1));
  const auto find_best = [&](std::size_t row, int excluded) {
    std::size_t choice = 0;
    float min_cost = std::numeric_limits<float>::infinity();
    for (std::size_t i = 0, pair = row * kCandidates; i < kCandidates; ++i, ++pair) {
      if (candidates[pair] == excluded) continue;
      choice += (costs[pair] < min_cost) * (i - choice);
      min_cost = std::min(min_cost, costs[pair]);
    }
    return candidates[row * kCandidates + choice];
  };
  for (std::size_t row = 0; row < rows.size(); ++row) best[row] = find_best(row, -1);
  for (std::size_t row = 0; row < second.size(); ++row) second[row] = find_best(row, best[row]);
}

}  // namespace featpress::mixture
