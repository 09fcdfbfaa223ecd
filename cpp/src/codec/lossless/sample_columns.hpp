#pragma once

#include <cstdint>

#include "base/buffer.hpp"
#include "codec/lossless/byte_stream.hpp"
#include "codec/lossless/symbol_alphabet.hpp"

namespace featpress::lossless {

/// Sample rows in random order, transposed, with their maxima as column 0 if those are coded.
struct SampleColumns {
  std::size_t row_count;  ///< A multiple of kRowTile, reached by repeating rows.
  std::size_t distinct_row_count;
  bool has_row_maximum;
  Buffer<std::uint8_t> symbols;
  ByteHistogram histogram{};

  std::size_t get_column_count() const { return symbols.size() / row_count; }
  const std::uint8_t* get_column(std::size_t column) const { return &symbols[column * row_count]; }
};

/// Draws as many of the nonempty `rows` as a model for `total_row_count` rows can use.
SampleColumns draw_sample(Bytes rows, const SymbolAlphabet& alphabet, std::size_t n_features,
                          std::uint64_t total_row_count);

}  // namespace featpress::lossless
