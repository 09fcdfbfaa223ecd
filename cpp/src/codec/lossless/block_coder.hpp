#pragma once

#include <memory>
#include <optional>

#include "codec/lossless/column_coder.hpp"
#include "codec/lossless/predictive_coder.hpp"
#include "codec/lossless/symbol_alphabet.hpp"

namespace featpress::lossless {

/// The first byte of a block.
enum class BlockKind : std::uint8_t {
  verbatim,
  columns,
  predicted,
  decimals,
  row_ranks,
  repeated_rows
};

/// Codes rows as the smallest of the block kinds that suit them, except BlockKind::repeated_rows.
struct BlockCoder {
  explicit BlockCoder(RowFormat format) : columns(format) {}

  ColumnCoder columns;
  /// Both of these, or neither.
  std::optional<SymbolAlphabet> alphabet;
  std::shared_ptr<const PredictiveCoder> predictive;

  /// Appends the block's kind and at most rows.size() bytes.
  void encode(Bytes rows, ByteWriter& writer) const;
  /// Reads the rest of a block of `kind`.
  void decode(BlockKind kind, ByteReader& reader, MutableBytes rows) const;
};

}  // namespace featpress::lossless
