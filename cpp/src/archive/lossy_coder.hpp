// Lossy blocks: a DescriptorCodec blob, and what undoes the rows' Conditioning.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "archive/conditioning.hpp"
#include "archive/directory.hpp"
#include "codec/lossless/row_format.hpp"
#include "featpress/descriptor_codec.hpp"

namespace featpress::archive {

/// How LosslessCodec sees rows of `n_features` values of `type`.
lossless::RowFormat get_row_format(ElementType type, std::size_t n_features);

/// 0, 1, ... count - 1.
std::vector<std::int64_t> list_row_indices(std::size_t count);

/// A block, and its error as measured by decoding it.
struct LossyBlock {
  Bytes bytes;
  std::size_t exact_size = 0;  ///< The part of `bytes` that exact columns and cells take.
  std::size_t side_size = 0;   ///< The part that is neither that nor the blob.
  std::size_t exact_cell_count = 0;
  double squared_error = 0;
  double energy = 0;               ///< The sum of the squared values that are not exact.
  std::vector<double> row_errors;  ///< ‖x - x̂‖ / ‖x‖ for each row; 0 for a zero row.
};

/// Immutable, and safe to share between threads. Rows are contiguous elements of the layout's type.
class LossyCoder {
 public:
  LossyCoder(const RowLayout& layout, DescriptorCodec codec, Conditioning conditioning);

  /// Reads what to_bytes() wrote, or the bare codec of a version 1 archive.
  static LossyCoder from_bytes(const RowLayout& layout, ByteSpan bytes);
  Bytes to_bytes() const;

  const RowLayout& layout() const { return layout_; }
  const DescriptorCodec& codec() const { return codec_; }
  const Conditioning& conditioning() const { return conditioning_; }

  /// Codes finite `rows` at `step`. Throws OutlierError if they are too far from the codec's rows.
  LossyBlock encode(ByteSpan rows, double step) const;

  /// `block` with no data of the rows whose `is_kept` is 0. The others keep their positions and
  /// values. Only the result's bytes, sizes and cell count are set.
  LossyBlock erase_rows(ByteSpan block, std::span<const std::uint8_t> is_kept) const;

  /// Decodes the rows at `row_indices`, which ascend, of a block of `row_count` rows into `out`.
  void decode(ByteSpan block, std::size_t row_count, std::span<const std::int64_t> row_indices,
              std::uint8_t* out) const;

 private:
  struct SideInformation;

  /// Serializes a block, with a new seek table. `decoded` receives the rows of `blob`.
  LossyBlock write_block(SideInformation& side, ByteSpan blob, MatrixView<float> decoded) const;
  SideInformation read_side_information(ByteReader& reader, std::size_t row_count) const;
  /// `decoded` holds the codec's output for those of `row_indices` that are not zero rows.
  void restore_rows(const SideInformation& side, std::span<const std::int64_t> row_indices,
                    float* decoded, std::uint8_t* out) const;
  void measure_errors(ByteSpan rows, ByteSpan restored, const ConditionedRows& conditioned,
                      LossyBlock& block) const;

  RowLayout layout_;
  DescriptorCodec codec_;
  Conditioning conditioning_;
};

}  // namespace featpress::archive
