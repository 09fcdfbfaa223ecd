#include "features/lbp_counter.hpp"

#include <algorithm>
#include <bit>

#include "kernels/dispatch.hpp"
#include "support/threads.hpp"

namespace featpress::detail {
namespace {

// Flat areas repeat a code, and an increment waits for the last one to the same counter. So
// adjacent columns count into separate copies of the histogram, where summing those is cheap.
constexpr std::size_t kCopies = 4;

void divide(std::size_t length, std::size_t parts, std::vector<std::size_t>& edges) {
  edges.resize(parts + 1);
  for (std::size_t part = 0; part <= parts; ++part) edges[part] = part * length / parts;
}

}  // namespace

LbpCounter::LbpCounter(const LBP& lbp, const LbpCircle& circle)
    : lbp_(lbp),
      circle_(circle),
      kernels_(kernels::active<kernels::LbpKernels>()),
      coder_(circle) {}

void LbpCounter::count(const Image& image, std::size_t index) {
  const Size coded = circle_.coded_size(image);
  if (coded != coded_) lay_out(coded);
  is_dense_ ? count_dense(image, index) : count_sparse(image, index);
}

void LbpCounter::lay_out(Size coded) {
  const LbpOptions& options = lbp_.options();
  const std::size_t n_features = lbp_.n_features();
  coded_ = coded;
  divide(coded.rows, options.grid_rows, row_edges_);
  divide(coded.cols, options.grid_cols, col_edges_);
  cell_starts_.resize(options.grid_rows * options.grid_cols + 1);
  // Clearing and projecting a bin costs about a twentieth of listing a pixel, while the bins stay
  // in the cache.
  is_dense_ =
      n_features <= std::max(std::min<std::size_t>(20 * coded.area(), 1 << 22), coded.area() / 4);
  if (!is_dense_) return;

  n_copies_ = n_features <= std::min<std::size_t>(coded.area() / 8, 1 << 16) ? kCopies : 1;
  for (std::size_t cell = 0; cell < cell_starts_.size(); ++cell)
    cell_starts_[cell] = cell * lbp_.n_bins();
  col_offsets_.resize(coded.cols);
  for (std::size_t part = 0; part < options.grid_cols; ++part) {
    for (std::size_t col = col_edges_[part]; col < col_edges_[part + 1]; ++col) {
      col_offsets_[col] =
          static_cast<std::uint32_t>(cell_starts_[part] + (col & (n_copies_ - 1)) * n_features);
    }
  }
}

void LbpCounter::count_dense(const Image& image, std::size_t index) {
  const std::size_t n_features = lbp_.n_features();
  counts_.resize(n_copies_ * n_features);
  std::uint32_t* const counts = counts_.data();
  std::fill_n(counts, counts_.size(), 0);
  std::size_t part = 0;
  coder_.for_each_band(image, index,
                       [&](std::size_t first_row, MatrixView<const std::uint32_t> codes) {
                         for (std::size_t row = 0; row < codes.rows; ++row) {
                           if (first_row + row == row_edges_[part + 1]) ++part;
                           kernels_.tally(codes.row(row), col_offsets_.data(), codes.cols,
                                          counts + cell_starts_[part * lbp_.options().grid_cols]);
                         }
                       });
  for (std::size_t copy = 1; copy < n_copies_; ++copy) {
    for (std::size_t bin = 0; bin < n_features; ++bin)
      counts[bin] += counts[copy * n_features + bin];
  }
}

void LbpCounter::count_sparse(const Image& image, std::size_t index) {
  codes_.resize(coded_.area());
  const MatrixView<std::uint32_t> codes{codes_.data(), coded_.rows, coded_.cols};
  coder_.write_codes(image, index, codes);
  counts_.clear();
  bins_.clear();
  std::size_t cell = 0;
  cell_starts_[0] = 0;
  for (std::size_t i = 0; i + 1 < row_edges_.size(); ++i) {
    for (std::size_t j = 0; j + 1 < col_edges_.size(); ++j) {
      list_cell(
          codes.slice(row_edges_[i], row_edges_[i + 1]).columns(col_edges_[j], col_edges_[j + 1]),
          static_cast<std::int64_t>(cell * lbp_.n_bins()));
      cell_starts_[++cell] = counts_.size();
    }
  }
}

// Appends the cell's occupied bins, which an open-addressed table finds again. A slot holds 1 plus
// an entry's place in the cell, or 0 while it is free.
void LbpCounter::list_cell(MatrixView<const std::uint32_t> codes, std::int64_t first_bin) {
  const int bits = std::bit_width(std::min(codes.rows * codes.cols, lbp_.n_bins())) + 1;
  slots_.assign(std::size_t{1} << bits, 0);
  const std::size_t first_entry = counts_.size();
  for (std::size_t row = 0; row < codes.rows; ++row) {
    if (row % 256 == 255) poll_interrupt();
    for (const std::uint32_t code : std::span(codes.row(row), codes.cols)) {
      const std::int64_t bin = first_bin + code;
      std::size_t slot = code * 0x9E3779B1u >> (32 - bits);
      while (slots_[slot] != 0 && bins_[first_entry + slots_[slot] - 1] != bin)
        slot = (slot + 1) & (slots_.size() - 1);
      if (slots_[slot] == 0) {
        bins_.push_back(bin);
        counts_.push_back(0);
        slots_[slot] = static_cast<std::uint32_t>(counts_.size() - first_entry);
      }
      ++counts_[first_entry + slots_[slot] - 1];
    }
  }
}

void LbpCounter::weigh(float* out) const {
  const LbpOptions& options = lbp_.options();
  const std::size_t* start = cell_starts_.data();
  for (std::size_t i = 0; i < options.grid_rows; ++i) {
    for (std::size_t j = 0; j < options.grid_cols; ++j, ++start) {
      const std::size_t pixels =
          (row_edges_[i + 1] - row_edges_[i]) * (col_edges_[j + 1] - col_edges_[j]);
      const float scale = options.normalize ? 1 / static_cast<float>(pixels) : 1;
      kernels_.weigh(counts_.data() + start[0], start[1] - start[0], scale, options.sqrt,
                     out + start[0]);
    }
  }
}

std::span<const float> LbpCounter::weighed() {
  weighed_.resize(counts().size());
  weigh(weighed_.data());
  return weighed_;
}

}  // namespace featpress::detail
