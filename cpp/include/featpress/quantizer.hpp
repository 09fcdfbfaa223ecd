#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "featpress/input_rows.hpp"
#include "featpress/neighbors.hpp"

namespace featpress {

namespace fixed {
class QuantizerModel;
}

/// Gives each row one self-contained code of a fixed size, such as for a database column.
///
/// Immutable; copies share their model, and any number of threads may use one. A row's code does
/// not depend on the other rows of a call. NaN and infinity throw std::invalid_argument, and a
/// corrupt model FormatError. Codes have no checksum: any bytes decode to some row.
class Quantizer {
 public:
  /// No training: the three arguments name the same code in every release. `bytes_per_vector` is
  /// the whole code with its scale factor, at least 3.
  Quantizer(std::size_t n_features, std::size_t bytes_per_vector, std::uint64_t seed = 0);

  /// Learns local transforms and their bit allocations from a sample of `rows`. Rows of more than
  /// 4,096 features are projected first. Throws OutlierError on an id column, or on sentinel
  /// cells in most rows.
  static Quantizer fit(const InputRows& rows, std::size_t bytes_per_vector, std::uint64_t seed = 0,
                       unsigned threads = 1);

  /// A quantizer file holds to_bytes().
  static Quantizer load(const std::filesystem::path& path);
  static Quantizer from_bytes(std::span<const std::uint8_t> bytes);
  std::vector<std::uint8_t> to_bytes() const;

  std::size_t n_features() const;
  std::size_t bytes_per_vector() const;
  std::uint64_t seed() const;
  /// 0 for a quantizer without training.
  std::size_t n_transforms() const;
  /// Rows are projected to this many components before they are coded; at most n_features().
  std::size_t n_components() const;

  /// `codes` is (rows, bytes_per_vector).
  void encode(const InputRows& rows, MatrixView<std::uint8_t> codes, unsigned threads = 1) const;
  /// Codes rows that OrthoProjection(n_features(), n_components(), seed()) has already projected,
  /// such as sketches. The codes are those of the rows themselves, to rounding.
  void encode_projected(const InputRows& projected, MatrixView<std::uint8_t> codes,
                        unsigned threads = 1) const;

  /// `rows` is (codes, n_features).
  void decode(MatrixView<const std::uint8_t> codes, MatrixView<float> rows,
              unsigned threads = 1) const;
  /// The same without undoing the projection: `projected` is (codes, n_components).
  void decode_projected(MatrixView<const std::uint8_t> codes, MatrixView<float> projected,
                        unsigned threads = 1) const;

  /// Writes to `out`, (queries, codes), the distances to the decoded rows. Rows of more than 4,096
  /// features decode to only their projection, so for them it estimates those to the originals.
  void compute_distances(const InputRows& queries, MatrixView<const std::uint8_t> codes,
                         Metric metric, MatrixView<double> out, unsigned threads = 1) const;

 private:
  explicit Quantizer(std::shared_ptr<const fixed::QuantizerModel> model)
      : model_(std::move(model)) {}

  std::shared_ptr<const fixed::QuantizerModel> model_;
};

}  // namespace featpress
