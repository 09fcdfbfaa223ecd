// Local binary patterns: codes, histograms over a grid, and their projection.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>

#include "featpress/matrix_view.hpp"
#include "featpress/ortho_projection.hpp"

namespace featpress {

namespace detail {
class LbpCircle;
}

/// A grey image.
using Image = std::variant<MatrixView<const std::uint8_t>, MatrixView<const std::uint16_t>,
                           MatrixView<const float>, MatrixView<const double>>;

/// How a pattern of P bits becomes a code. The codes are those of scikit-image.
enum class LbpMapping : std::uint8_t {
  plain,        ///< The pattern itself ("default"): 2^P bins.
  ror,          ///< Its smallest rotation: 2^P bins, most of them always empty.
  uniform,      ///< The number of ones if they form one run, else P + 1: P + 2 bins.
  nri_uniform,  ///< A code for each run of ones, and one for all the rest: P(P - 1) + 3 bins.
};

struct LbpOptions {
  std::size_t points = 8;  ///< 1 to 24.
  double radius = 1;
  LbpMapping mapping = LbpMapping::plain;
  std::size_t grid_rows = 1;
  std::size_t grid_cols = 1;
  bool normalize = false;  ///< Divide each cell's counts by its number of pixels.
  bool sqrt = false;       ///< Then take square roots.
};

/// Neighbour p lies at row offset -R·sin(2πp/P) and column offset R·cos(2πp/P), each rounded to
/// five decimals. It is sampled bilinearly, and sets bit p if it is at least the centre. On integer
/// images that comparison is exact. Only pixels at least margin() from every edge are coded.
///
/// Images that are too small, or hold NaN or infinity, throw std::invalid_argument. Threads share
/// out the images of a call.
class LBP {
 public:
  explicit LBP(const LbpOptions& options = {});

  const LbpOptions& options() const { return options_; }
  std::size_t margin() const;
  std::size_t n_bins() const { return n_bins_; }
  std::size_t n_features() const { return n_bins_ * options_.grid_rows * options_.grid_cols; }

  /// Throws unless an image of this size has a coded pixel for every cell of the grid.
  void check_size(std::size_t rows, std::size_t cols) const;

  /// `out` is smaller than the image by margin() on each side.
  void codes(const Image& image, MatrixView<std::uint32_t> out) const;

  /// `out` is (images, n_features): the cells in row-major order, each with its n_bins. Of H coded
  /// rows, row i of the grid has those from ⌊iH / grid_rows⌋ on, and likewise for columns.
  void histogram(std::span<const Image> images, MatrixView<float> out, unsigned threads = 1) const;
  /// The plain counts, whatever `normalize` and `sqrt` say.
  void histogram(std::span<const Image> images, MatrixView<std::int64_t> out,
                 unsigned threads = 1) const;

  /// The projection of each histogram: `out` is (images, n_components). Scratch memory follows the
  /// size of an image, however large n_features is.
  void project(std::span<const Image> images, const OrthoProjection& projection,
               MatrixView<float> out, unsigned threads = 1) const;

 private:
  template <class Visit>
  void count_each(std::span<const Image> images, unsigned threads, const Visit& visit) const;

  LbpOptions options_;
  std::size_t n_bins_;
  std::shared_ptr<const detail::LbpCircle> circle_;
};

}  // namespace featpress
