// Bags of visual words: a k-means vocabulary, histograms over it, and their projection.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "featpress/matrix_view.hpp"
#include "featpress/neighbors.hpp"
#include "featpress/ortho_projection.hpp"

namespace featpress {

/// Where an image's descriptors were found. Only a spatial pyramid needs it.
struct Positions {
  MatrixView<const float> xy;  ///< (descriptors, 2 or more): x and y come first.
  double width = 0;
  double height = 0;
};

struct VisualWordsOptions {
  std::uint64_t seed = 0;
  std::size_t iterations = 25;  ///< Of Lloyd's algorithm, at most.
  std::size_t levels = 0;       ///< Of the spatial pyramid, above the whole image.
};

/// A histogram has n_words bins for the whole image, then for each cell of a 2x2 grid in row-major
/// order, then of a 4x4 grid, and so on for `levels` grids. Every level holds plain counts.
class VisualWords {
 public:
  static constexpr std::size_t kMaxLevels = 8;

  /// Copies `centers`, which is (n_words, dimension).
  explicit VisualWords(MatrixView<const float> centers, std::size_t levels = 0);

  /// k-means from a k-means++ start, on a sample of 256 rows a word (and at least 65,536 rows).
  /// Throws unless there are n_words distinct rows.
  static VisualWords fit(const Vectors& descriptors, std::size_t n_words,
                         const VisualWordsOptions& options = {}, unsigned threads = 1);

  MatrixView<const float> centers() const { return {centers_.data(), n_words(), dimension_}; }
  std::size_t n_words() const { return centers_.size() / dimension_; }
  std::size_t dimension() const { return dimension_; }
  std::size_t levels() const { return levels_; }
  std::size_t n_features() const;

  /// Writes each descriptor's exactly nearest word; a tie goes to the lower one.
  void assign(const Vectors& descriptors, std::span<std::int64_t> words,
              unsigned threads = 1) const;

  /// Writes one image's n_features counts.
  void histogram(const Vectors& descriptors, std::span<std::int64_t> out,
                 const Positions& positions = {}, unsigned threads = 1) const;

  /// Writes the projection of that histogram, n_components values, without storing it.
  void project(const Vectors& descriptors, const OrthoProjection& projection, std::span<float> out,
               const Positions& positions = {}, unsigned threads = 1) const;

  std::vector<std::uint8_t> to_bytes() const;
  static VisualWords from_bytes(std::span<const std::uint8_t> bytes);

 private:
  /// The bin of each descriptor at each level.
  std::vector<std::int64_t> bins(const Vectors& descriptors, const Positions& positions,
                                 unsigned threads) const;

  std::vector<float> centers_;
  std::size_t dimension_;
  std::size_t levels_;
};

}  // namespace featpress
