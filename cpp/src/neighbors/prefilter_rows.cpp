#include "neighbors/prefilter_rows.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/threads.hpp"

namespace featpress::detail {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Any point among the rows would do, so a few evenly spaced ones are enough.
std::vector<float> estimate_mean(const Vectors& rows) {
  const std::size_t n_samples = std::min<std::size_t>(count_of(rows), 32);
  std::vector<double> sums(dimension_of(rows));
  std::visit(
      [&](const auto& view) {
        for (std::size_t sample = 0; sample < n_samples; ++sample) {
          const auto* row = view.row(sample * view.rows / n_samples);
          for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += row[i];
        }
      },
      rows);
  std::vector<float> mean(sums.size());
  for (std::size_t i = 0; i < sums.size(); ++i)
    mean[i] = static_cast<float>(sums[i] / static_cast<double>(n_samples));
  return mean;
}

}  // namespace

Extent Extent::from_squares(float squared_norm, float squared_error) {
  // Covers whatever underflowed in float32.
  constexpr double kFloor = 1e-15;
  return {std::sqrt(double{squared_norm}) + kFloor, std::sqrt(double{squared_error}) + kFloor};
}

PrefilterEncoder::PrefilterEncoder(const kernels::NeighborKernels& table,
                                   const kernels::Prefilter& prefilter, Metric metric,
                                   const Vectors& rows)
    : table_(table), prefilter_(prefilter), metric_(metric) {
  const std::size_t dimension = dimension_of(rows);
  n_words_ = round_up(dimension, prefilter.values_per_word) / prefilter.values_per_word;
  // The dot product of two vectors of integers up to `levels_` must fit an int32.
  const double fitting = std::floor(std::sqrt(2e9 / static_cast<double>(dimension)));
  levels_ = std::min(prefilter.max_levels, static_cast<float>(fitting));
  // A float32 sum of n products is within n * 2^-24 of the product of the norms; this is twice
  // that, and the 16 pays for the handful of roundings around the sum.
  rounding_ = static_cast<double>(dimension + 16) * 0x1p-23;
  center_ = metric == Metric::l2 ? estimate_mean(rows) : std::vector<float>(dimension);
}

std::size_t PrefilterEncoder::padded_words() const {
  return round_up(n_words_, kernels::kWordPadding);
}

std::vector<float> PrefilterEncoder::make_scratch() const {
  return std::vector<float>(prefilter_.values_per_word * n_words_ + kernels::kWordPadding);
}

kernels::Encoding PrefilterEncoder::encode(const Vectors& vectors, std::size_t index, bool is_row,
                                           std::vector<float>& scratch, std::int32_t* words) const {
  std::visit(
      [&](const auto& view) {
        const auto* row = view.row(index);
        const auto& element = element_kernels(table_, row);
        double scale = 1;
        if (metric_ == Metric::cosine) {
          const double squared_norm = element.squared_norm(row, view.cols);
          // Written so that an overflowed norm becomes NaN, and is reported, instead of becoming a
          // scale of 0.
          scale = squared_norm == 0 ? 0 : std::sqrt(squared_norm) / squared_norm;
        }
        element.shift(row, center_.data(), scale, view.cols, scratch.data());
      },
      vectors);
  return prefilter_.encode(scratch.data(), n_words_, levels_, is_row, words);
}

double PrefilterEncoder::slack(const Extent& query, const Extent& rows) const {
  // With q = q' + dq and r = r' + dr, q.r - q'.r' = dq.r' + q.dr, and Cauchy-Schwarz bounds both
  // terms.
  const double encoding =
      (query.error * (rows.norm + rows.error) + query.norm * rows.error) * (1 + rounding_);
  if (metric_ != Metric::l2) return encoding + rounding_ * query.norm * rows.norm;
  const double norm_sum = query.norm + rows.norm;
  return 2 * encoding + rounding_ * norm_sum * norm_sum;
}

std::size_t PrefilterRows::block_rows(std::size_t dimension) {
  const std::size_t fitting =
      round_up((std::size_t{1} << 17) / dimension + 1, kernels::kNeighborTile);
  return std::clamp(fitting, 16 * kernels::kNeighborTile, kMaxBlockRows);
}

PrefilterRows::PrefilterRows(const kernels::NeighborKernels& table,
                             const kernels::Prefilter& prefilter, Metric metric,
                             const Vectors& rows, unsigned threads)
    : encoder_(table, prefilter, metric, rows),
      block_rows_(block_rows(dimension_of(rows))),
      padded_rows_(round_up(count_of(rows), kernels::kNeighborTile)),
      words_(padded_rows_ * encoder_.padded_words()),
      weights_(padded_rows_),
      biases_(padded_rows_, kInfinity),
      extents_(round_up(padded_rows_, block_rows_) / block_rows_) {
  const std::size_t stride = encoder_.padded_words();
  std::fill(words_.data() + count_of(rows) * stride, words_.data() + padded_rows_ * stride, 0);
  // A block takes about as long as starting a thread.
  parallel_for(count_of(rows), block_rows_, extents_.size() < 8 ? 1 : threads,
               [&](std::size_t begin, std::size_t end) { encode_block(rows, begin, end, metric); });
}

void PrefilterRows::encode_block(const Vectors& rows, std::size_t begin, std::size_t end,
                                 Metric metric) {
  std::vector<float> scratch = encoder_.make_scratch();
  const std::size_t stride = encoder_.padded_words();
  float squared_norm = 0;
  float squared_error = 0;
  for (std::size_t row = begin; row < end; ++row) {
    const kernels::Encoding encoding =
        encoder_.encode(rows, row, true, scratch, words_.data() + row * stride);
    // |q - r|^2 = |q|^2 + |r|^2 - 2 q.r, and the first term is the same for all of a query's rows.
    weights_[row] = metric == Metric::l2 ? -2 * encoding.scale : -encoding.scale;
    biases_[row] = metric == Metric::l2 ? encoding.squared_norm : 0;
    squared_norm = std::isnan(encoding.squared_norm)
                       ? kInfinity
                       : std::max(squared_norm, encoding.squared_norm);
    squared_error = std::max(squared_error, encoding.squared_error);
  }
  extents_[begin / block_rows_] = Extent::from_squares(squared_norm, squared_error);
}

kernels::RowBlock PrefilterRows::block(std::size_t index) const {
  const std::size_t first = index * block_rows_;
  const std::size_t stride = encoder_.padded_words();
  return {words_.data() + first * stride, weights_.data() + first, biases_.data() + first, stride,
          std::min(block_rows_, padded_rows_ - first) / kernels::kNeighborTile};
}

}  // namespace featpress::detail
