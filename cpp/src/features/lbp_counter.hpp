// From an image to its histogram, held in whichever form is smaller.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "features/lbp_coder.hpp"

namespace featpress::detail {

/// One thread's buffers for counting codes over the grid. Results last until the next count.
class LbpCounter {
 public:
  LbpCounter(const LBP& lbp, const LbpCircle& circle);

  /// The image must have passed LBP::check_size. Errors call it image `index`.
  void count(const Image& image, std::size_t index);

  /// Whether counts() has all n_features bins. If not, it has the occupied ones, named by bins().
  bool is_dense() const { return is_dense_; }
  std::span<const std::uint32_t> counts() const { return {counts_.data(), cell_starts_.back()}; }
  std::span<const std::int64_t> bins() const { return bins_; }

  /// Writes counts() after normalisation and the square root, as far as the options ask for them.
  void weigh(float* out) const;
  /// The same, in a buffer of this counter.
  std::span<const float> weighed();

 private:
  void lay_out(Size coded);
  void count_dense(const Image& image, std::size_t index);
  void count_sparse(const Image& image, std::size_t index);
  void list_cell(MatrixView<const std::uint32_t> codes, std::int64_t first_bin);

  const LBP& lbp_;
  const LbpCircle& circle_;
  const kernels::LbpKernels& kernels_;
  LbpCoder coder_;

  Size coded_{0, 0};
  bool is_dense_ = false;
  std::size_t n_copies_ = 1;
  std::vector<std::size_t> row_edges_, col_edges_;
  std::vector<std::size_t> cell_starts_;  ///< Into counts_, with the end of the last cell.
  Buffer<std::uint32_t> col_offsets_;

  Buffer<std::uint32_t> counts_;
  std::vector<std::int64_t> bins_;
  Buffer<std::uint32_t> codes_;
  std::vector<std::uint32_t> slots_;
  Buffer<float> weighed_;
};

}  // namespace featpress::detail
