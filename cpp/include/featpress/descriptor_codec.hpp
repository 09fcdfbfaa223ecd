#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "featpress/descriptors.hpp"
#include "featpress/matrix_view.hpp"
#include "featpress/partition_tree.hpp"
#include "featpress/query.hpp"

namespace featpress {

namespace codec {
struct Model;
class BlockDecoder;
}  // namespace codec

/// Set exactly one of the first two members: `{.bytes_per_vector = 32}` or `{.step = 12}`.
struct Rate {
  double bytes_per_vector =
      0;            ///< A limit on the blob's size divided by its rows, header included.
  double step = 0;  ///< A quality: each value's error is about a quarter of it, or less.
  /// With bytes_per_vector, code an id column or sentinel cells even if they take the other values'
  /// bits, instead of throwing OutlierError.
  bool allow_outliers = false;

  /// Throws std::invalid_argument unless exactly one argument is present, and is in range.
  static void validate(std::optional<double> bytes_per_vector, std::optional<double> step);
};

/// How a stream of rows is split into blobs.
struct BlockLayout {
  std::size_t block_rows = 0;      ///< Rows per blob; 0 means one blob.
  std::size_t block_overhead = 0;  ///< Bytes that the caller stores with each blob.
};

/// A lossy codec for real-valued descriptors. Each row is coded along the axes of the local
/// transform that suits it, with a trellis-coded quantizer and rANS. One model serves every rate.
///
/// Immutable; copies share their model, and any number of threads may use one. Transforms are
/// expanded on first use, to at most 5 · n_features² bytes each. NaN and infinity throw
/// std::invalid_argument. Corrupt bytes, and those of another model, throw FormatError.
class DescriptorCodec {
 public:
  static constexpr std::size_t kMaxFeatures = PartitionTree::kMaxFeatures;
  static constexpr std::size_t kMaxClusters = 4096;

  /// The defaults for fitting on `n_rows` rows of `n_features` values.
  static FitPlan plan(std::size_t n_rows, std::size_t n_features);

  /// Fits on a sample of `rows` of plan()'s size, starting from the leaves of a tree. Rows with
  /// extreme values are excluded, if they are a minority.
  static DescriptorCodec fit(const Descriptors& rows, const FitOptions& options = {},
                             unsigned threads = 1);

  /// Fits without sampling, starting from a merge: `nodes` (n_leaves) gives the node whose
  /// transform each leaf of `tree` uses. Ignores the last four members of `options`.
  static DescriptorCodec fit(const Descriptors& rows, const PartitionTree& tree,
                             std::span<const std::int32_t> nodes, const FitOptions& options = {},
                             unsigned threads = 1);

  /// A model file holds to_bytes().
  static DescriptorCodec load(const std::filesystem::path& path);
  static DescriptorCodec from_bytes(std::span<const std::uint8_t> bytes);
  std::vector<std::uint8_t> to_bytes() const;

  std::size_t n_features() const;
  std::size_t n_transforms() const;
  /// The checksum of the model, which its blobs carry.
  std::uint32_t identity() const;

  /// Returns a blob of `rows` (any number, n_features). Throws, with the smallest size possible,
  /// if they cannot fit in rate.bytes_per_vector.
  std::vector<std::uint8_t> encode(const Descriptors& rows, Rate rate, unsigned threads = 1) const;

  /// A step at which `sample` just fits under `bytes_per_vector`.
  double step_for(const Descriptors& sample, double bytes_per_vector, unsigned threads = 1) const;
  /// The same for rate.bytes_per_vector, if `sample` is coded in blobs as `layout` describes.
  double step_for(const Descriptors& sample, Rate rate, BlockLayout layout,
                  unsigned threads = 1) const;

  /// The number of rows in a blob.
  std::size_t count(std::span<const std::uint8_t> blob) const;

  /// `out` is (count(blob), n_features).
  void decode(std::span<const std::uint8_t> blob, MatrixView<float> out,
              unsigned threads = 1) const;
  /// Only the listed rows, which must ascend. `out` is (rows.size(), n_features).
  void decode(std::span<const std::uint8_t> blob, std::span<const std::int64_t> rows,
              MatrixView<float> out, unsigned threads = 1) const;

  /// Fits the most useful of one image's features into at most `budget` bytes. The columns of
  /// `keypoints` are x, y, and optionally size, response and angle. Without a response, earlier
  /// rows count as better.
  Packet pack_query(MatrixView<const float> keypoints, const Descriptors& descriptors,
                    std::size_t budget, const PackOptions& options = {}) const;
  Query unpack_query(std::span<const std::uint8_t> packet) const;

 private:
  friend class codec::BlockDecoder;

  explicit DescriptorCodec(std::shared_ptr<const codec::Model> model) : model_(std::move(model)) {}

  std::shared_ptr<const codec::Model> model_;
};

}  // namespace featpress
