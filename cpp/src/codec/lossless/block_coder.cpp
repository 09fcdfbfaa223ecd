#include "codec/lossless/block_coder.hpp"

#include <algorithm>

#include "codec/lossless/byte_stream.hpp"
#include "codec/lossless/decimals.hpp"
#include "codec/lossless/row_ranks.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {

void BlockCoder::encode(Bytes rows, ByteWriter& writer) const {
  ByteWriter best;
  const auto try_kind = [&](BlockKind kind, const auto& encode_body) {
    ByteWriter block;
    block.bytes.reserve(rows.size() + rows.size() / 8);
    block.put(static_cast<std::uint8_t>(kind));
    const std::size_t size_limit = best.bytes.empty() ? rows.size() + 1 : best.bytes.size();
    if (!rows.empty() && encode_body(block) && block.bytes.size() < size_limit)
      best = std::move(block);
  };
  bool is_predicted_well = false;
  try_kind(BlockKind::predicted, [&](ByteWriter& block) {
    if (!alphabet) return false;
    const auto [symbols, exceptions] = alphabet->map_to_symbols(rows);
    if (exceptions.size() > symbols.size() / 4) return false;
    predictive->encode(symbols, block);
    alphabet->encode_exceptions(rows, exceptions, block);
    // Rows that resemble the model's are coded well below their order-0 entropy.
    const double order0_size =
        estimate_bits_per_byte(symbols) * static_cast<double>(symbols.size()) / 8;
    is_predicted_well = static_cast<double>(block.bytes.size()) < 0.95 * order0_size;
    return true;
  });
  if (!is_predicted_well) {
    try_kind(BlockKind::columns, [&](ByteWriter& block) {
      columns.encode(rows, block);
      return true;
    });
    try_kind(BlockKind::decimals,
             [&](ByteWriter& block) { return encode_decimals(columns, rows, block); });
    try_kind(BlockKind::row_ranks,
             [&](ByteWriter& block) { return encode_row_ranks(columns, rows, block); });
  }
  if (best.bytes.empty()) writer.put(static_cast<std::uint8_t>(BlockKind::verbatim));
  const Bytes body = best.bytes.empty() ? rows : Bytes(best.bytes);
  writer.put_array(body.data(), body.size());
}

void BlockCoder::decode(BlockKind kind, ByteReader& reader, MutableBytes rows) const {
  if (kind == BlockKind::verbatim) {
    std::ranges::copy(reader.take(rows.size()), rows.begin());
  } else if (kind == BlockKind::columns) {
    columns.decode(reader, rows);
  } else if (kind == BlockKind::predicted && alphabet) {
    Buffer<std::uint8_t> symbols(rows.size() / columns.get_format().element_size);
    predictive->decode(reader, symbols);
    alphabet->map_to_elements(symbols, rows);
    alphabet->decode_exceptions(reader, rows);
  } else if (kind == BlockKind::decimals) {
    decode_decimals(columns, reader, rows);
  } else if (kind == BlockKind::row_ranks) {
    decode_row_ranks(columns, reader, rows);
  } else {
    fail<FormatError>(kCorruptData, "a block of kind ", static_cast<int>(kind), " is invalid here");
  }
}

}  // namespace featpress::lossless
