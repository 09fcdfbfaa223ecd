// Exact coding of blocks of rows. docs/formats/lossless.md defines the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codec/lossless/row_format.hpp"

namespace featpress::lossless {

struct Model;

/// Codes any rows of one RowFormat bit for bit. Immutable, cheap to copy, and safe to share between
/// threads. Rows are passed as contiguous bytes of any alignment.
class LosslessCodec {
 public:
  /// A block is never more than this many bytes larger than its rows.
  static constexpr std::size_t kMaxBlockOverhead = 1;

  /// A codec without a fitted model, whose blocks describe their own statistics. Throws
  /// std::invalid_argument if `format` is invalid.
  explicit LosslessCodec(RowFormat format);

  /// Fits a model to `sample`, which holds any number of whole rows, best in runs of consecutive
  /// rows. The model is only as large as coding `total_row_count` such rows repays.
  static LosslessCodec fit(RowFormat format, std::span<const std::uint8_t> sample,
                           std::uint64_t total_row_count);

  /// The number of rows past which a larger `sample` does not improve fit(). At most 64 MB.
  static std::size_t get_sample_row_count(RowFormat format);

  /// Reads what to_bytes() wrote. Throws FormatError if `bytes` is corrupt.
  static LosslessCodec from_bytes(std::span<const std::uint8_t> bytes);

  /// The row format and the model, with a checksum. It includes the sample's rows that recur in
  /// several blocks, up to 32 MB.
  std::vector<std::uint8_t> to_bytes() const;

  RowFormat format() const;

  /// The suggested number of rows per block: fewer cost size and speed, and more slow down random
  /// access. Blocks of any row count are valid.
  std::size_t get_block_row_count() const;

  /// Codes `rows`, a whole number of rows that need not resemble the sample, as one block. The
  /// block holds neither its row count nor a checksum: the caller stores both.
  std::vector<std::uint8_t> encode(std::span<const std::uint8_t> rows) const;

  /// Decodes `block` into `rows`, whose size must be that of the encoded rows. A corrupt block
  /// throws FormatError or yields other rows; time and memory are bounded by the size of `rows`.
  void decode(std::span<const std::uint8_t> block, std::span<std::uint8_t> rows) const;

 private:
  explicit LosslessCodec(std::shared_ptr<const Model> model) : model_(std::move(model)) {}

  std::shared_ptr<const Model> model_;
};

}  // namespace featpress::lossless
