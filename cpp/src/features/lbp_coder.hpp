// From pixels to LBP codes, a band of rows at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "base/buffer.hpp"
#include "featpress/lbp.hpp"
#include "kernels/lbp.hpp"

namespace featpress::detail {

struct Size {
  std::size_t rows, cols;

  std::size_t area() const { return rows * cols; }
  bool operator==(const Size&) const = default;
};

inline Size size_of(const Image& image) {
  return std::visit([](const auto& view) { return Size{view.rows, view.cols}; }, image);
}

/// Where the neighbours lie, and with what weights they are sampled.
class LbpCircle {
 public:
  explicit LbpCircle(const LbpOptions& options);

  Size coded_size(const Image& image) const;

  std::vector<kernels::LbpTap> taps;
  std::size_t margin;
  LbpMapping mapping;
  bool is_8_1;
};

/// One thread's buffers for coding images.
class LbpCoder {
 public:
  /// Receives the codes of the coded rows from `first_row` on. They last until it returns.
  using BandVisitor =
      std::function<void(std::size_t first_row, MatrixView<const std::uint32_t> codes)>;

  explicit LbpCoder(const LbpCircle& circle);

  /// The image must have a coded pixel. Errors call it image `index`.
  void for_each_band(const Image& image, std::size_t index, const BandVisitor& visit);
  void write_codes(const Image& image, std::size_t index, MatrixView<std::uint32_t> out);

 private:
  MatrixView<const std::uint32_t> code_band(const Image& band);

  template <class Pixel, class Working>
  void find_patterns(MatrixView<const Pixel> band,
                     void (*convert)(const Pixel*, std::size_t, Working*),
                     void (*compare)(const Working*, const kernels::LbpRun&),
                     Buffer<Working>& working, const kernels::LbpRun& run) const;

  const LbpCircle& circle_;
  const kernels::LbpKernels& kernels_;
  Buffer<std::int16_t> shorts_;
  Buffer<std::int32_t> pairs_;
  Buffer<double> doubles_;
  Buffer<std::uint32_t> codes_;
};

}  // namespace featpress::detail
