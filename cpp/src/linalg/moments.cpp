#include "linalg/moments.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/buffer.hpp"
#include "kernels/moments.hpp"
#include "linalg/decompositions.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

// Products are summed in 32 bits over a block, and blocks in double. A block's panel fits in L1.
constexpr std::size_t kBlockLines = 240;
// Parts are summed separately and added in order, so that the thread count changes no bit.
constexpr std::size_t kPartRows = 32 * kBlockLines;
constexpr std::size_t kPartsBytes = 128 << 20;
constexpr std::size_t kCenterSampleCount = 32;

// Sums of x - center and of its outer products, padded to whole panels.
template <class T>
class CenteredSums {
  using Word = typename kernels::RowKernels<T>::Word;
  static constexpr std::size_t kRowsPerLine = kernels::RowKernels<T>::kRowsPerLine;
  static constexpr std::size_t kBlockRows = kBlockLines * kRowsPerLine;

 public:
  explicit CenteredSums(std::span<const T> center)
      : center_(center),
        stride_(round_up(center.size(), width_)),
        first_(stride_, 0.0),
        second_(stride_ * stride_, 0.0) {}

  void add_rows(MatrixView<const T> rows, std::span<const std::size_t> indices) {
    // The extra cache line keeps the panels of one row out of each other's cache sets.
    const std::size_t panel_stride = std::min(kBlockLines, indices.size()) * width_ + 16;
    block_.assign(stride_ / width_ * panel_stride, Word{0});
    const T* pointers[kBlockRows + 1];
    for (std::size_t begin = 0; begin < indices.size(); begin += kBlockRows) {
      const std::size_t count = std::min(kBlockRows, indices.size() - begin);
      for (std::size_t i = 0; i < count; ++i) pointers[i] = rows.row(indices[begin + i]);
      pointers[count] = center_.data();  // Completes a half-filled line, and adds nothing.
      const std::size_t lines = ceil_div(count, kRowsPerLine);
      kernels_.pack_centred(pointers, lines, rows.cols, center_.data(), block_.data(),
                            panel_stride);
      Word largest = 0;
      for (std::size_t p = 0; p * width_ < stride_; ++p) {
        const Word* panel = &block_[p * panel_stride];
        largest = std::max(largest, kernels_.add_column_sums(panel, lines, &first_[p * width_]));
      }
      double weight = 1;
      if constexpr (std::is_floating_point_v<T>) weight = rescale_block(block_, largest);
      kernels_.add_scatter(block_.data(), lines, rows.cols, panel_stride, weight, second_.data(),
                           stride_);
      poll_interrupt();
    }
  }

  // Adds `part`, and empties it.
  void merge_and_clear(CenteredSums& part) {
    const auto move = [](Buffer<double>& from, Buffer<double>& to) {
      for (std::size_t i = 0; i < to.size(); ++i) to[i] += std::exchange(from[i], 0.0);
    };
    move(part.first_, first_);
    move(part.second_, second_);
  }

  Moments to_moments(std::size_t count) const {
    const std::size_t n = center_.size();
    Moments result(n);
    result.count = count;
    for (std::size_t i = 0; i < n; ++i) {
      const double offset = first_[i] / static_cast<double>(count);
      result.mean[i] = center_[i] + offset;
      for (std::size_t j = 0; j <= i; ++j) {
        result.scatter[i * n + j] = result.scatter[j * n + i] =
            second_[i * stride_ + j] - offset * first_[j];
      }
    }
    return result;
  }

 private:
  // Rescales a block whose squares would leave float's range, and returns the weight that undoes
  // it.
  static double rescale_block(Buffer<float>& block, float largest) {
    if (!std::isfinite(largest) || largest == 0 || (largest > 0x1p-20f && largest < 0x1p40f)) {
      return 1;
    }
    const double scale = std::ldexp(1.0, -std::ilogb(largest));
    for (float& value : block) value = static_cast<float>(value * scale);
    return 1 / (scale * scale);
  }

  const kernels::RowKernels<T>& kernels_ = kernels::row_kernels<T>();
  std::size_t width_ = kernels::active<kernels::MomentKernels>().panel_width;
  std::span<const T> center_;
  std::size_t stride_;
  Buffer<double> first_, second_;
  Buffer<Word> block_;
};

// A point near the mean, so that an offset in the data does not cancel digits.
template <class T>
std::vector<T> estimate_center(MatrixView<const T> rows, std::span<const std::size_t> indices) {
  const auto positions = sample_stratified(indices.size(), kCenterSampleCount, 0);
  std::vector<double> sums(rows.cols);
  for (const std::size_t position : positions) {
    const T* row = rows.row(indices[position]);
    for (std::size_t j = 0; j < rows.cols; ++j) sums[j] += row[j];
  }
  for (double& sum : sums) sum /= static_cast<double>(positions.size());
  return {sums.begin(), sums.end()};
}

}  // namespace

double Moments::trace() const {
  double sum = 0;
  for (std::size_t i = 0; i < n_features(); ++i) sum += scatter[i * (n_features() + 1)];
  return sum;
}

// Chan's update, run backwards.
Moments& Moments::operator-=(const Moments& subset) {
  const std::size_t n = n_features(), left = count - subset.count;
  if (left == 0) return *this = Moments(n);
  const double share = static_cast<double>(subset.count) / static_cast<double>(left);
  const double weight = static_cast<double>(count) * share;
  std::vector<double> gap(n);
  for (std::size_t i = 0; i < n; ++i) gap[i] = subset.mean[i] - mean[i];
  for (std::size_t i = 0; i < n; ++i) {
    mean[i] -= share * gap[i];
    for (std::size_t j = 0; j < n; ++j) {
      scatter[i * n + j] -= subset.scatter[i * n + j] + weight * (gap[i] * gap[j]);
    }
  }
  count = left;
  return *this;
}

template <class T>
Moments row_moments(MatrixView<const T> rows, std::span<const std::size_t> indices,
                    unsigned threads) {
  if (indices.empty()) return Moments(rows.cols);
  const std::vector<T> center = estimate_center(rows, indices);
  CenteredSums<T> total(center);
  if (indices.size() <= kPartRows) {
    total.add_rows(rows, indices);
    return total.to_moments(indices.size());
  }

  const std::size_t max_part_count = kPartsBytes / (rows.cols * rows.cols * sizeof(double));
  const std::size_t concurrent_part_count = std::max<std::size_t>(
      1, std::min({max_part_count, std::size_t{threads}, ceil_div(indices.size(), kPartRows)}));
  std::vector<CenteredSums<T>> parts(concurrent_part_count, total);
  for (auto rest = indices; !rest.empty();) {
    const std::size_t count = std::min(rest.size(), concurrent_part_count * kPartRows);
    parallel_for(count, kPartRows, threads, [&](std::size_t begin, std::size_t end) {
      parts[begin / kPartRows].add_rows(rows, rest.subspan(begin, end - begin));
    });
    for (auto& part : parts) total.merge_and_clear(part);
    rest = rest.subspan(count);
  }
  return total.to_moments(indices.size());
}

template Moments row_moments(MatrixView<const float>, std::span<const std::size_t>, unsigned);
template Moments row_moments(MatrixView<const std::uint8_t>, std::span<const std::size_t>,
                             unsigned);

void principal_axes(const Moments& moments, std::span<double> variances, MatrixView<float> axes) {
  const std::size_t n = moments.n_features();
  symmetric_eigen({moments.scatter.data(), n, n}, variances, axes);
  const auto count = static_cast<double>(std::max<std::size_t>(moments.count, 1));
  for (double& variance : variances) variance = std::max(variance, 0.0) / count;
}

}  // namespace featpress
