#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/buffer.hpp"
#include "codec/lossless/elements.hpp"
#include "codec/lossless/row_format.hpp"
#include "support/bytes.hpp"

namespace featpress::lossless {

/// Elements as byte symbols.
struct MappedElements {
  Buffer<std::uint8_t> symbols;
  std::vector<std::uint64_t> exceptions;  ///< Ascending indices of elements that have no symbol.
};

/// Up to 256 element values in numeric order, which the predictive coder sees as bytes.
class SymbolAlphabet {
 public:
  /// Returns nothing if no alphabet covers nearly all of `sample`.
  static std::optional<SymbolAlphabet> fit(RowFormat format, Bytes sample);
  static SymbolAlphabet read(RowFormat format, ByteReader& reader);
  void write(ByteWriter& writer) const;

  std::size_t get_element_size() const { return element_size_; }

  /// An exception gets symbol 0.
  MappedElements map_to_symbols(Bytes elements) const;
  void map_to_elements(Bytes symbols, MutableBytes elements) const;

  /// Appends the indices and the values of `exceptions`.
  void encode_exceptions(Bytes elements, std::span<const std::uint64_t> exceptions,
                         ByteWriter& writer) const;
  /// Overwrites those of `elements` that were exceptions.
  void decode_exceptions(ByteReader& reader, MutableBytes elements) const;

 private:
  enum class Kind : std::uint8_t { unsigned_bytes, signed_bytes, listed };
  static constexpr int kHashBits = 14;

  /// `listed_values` is empty unless `kind` is Kind::listed.
  SymbolAlphabet(RowFormat format, Kind kind, std::vector<std::uint64_t> listed_values);
  std::size_t hash_value(std::uint64_t value) const {
    return value * multiplier_ >> (64 - kHashBits);
  }

  std::size_t element_size_;
  Kind kind_;
  std::vector<std::uint64_t> listed_values_;
  std::array<std::uint64_t, 256> values_{};  ///< Zero past the listed values.
  std::uint64_t multiplier_ = 0;
  std::vector<std::uint8_t> symbols_by_hash_;
};

}  // namespace featpress::lossless
