#pragma once

#include <cstddef>
#include <cstdint>

namespace featpress::lossless {

/// How the bits of an element are interpreted. This affects only the compressed size: every bit
/// pattern of every kind is restored. The values are stored in models.
enum class ElementKind : std::uint8_t {
  unsigned_integer = 0,  ///< Also booleans, packed bits and opaque bytes.
  signed_integer = 1,
  ieee_float = 2,  ///< 2, 4 or 8 bytes.
  bfloat16 = 3,    ///< 2 bytes.
};

/// Wider rows get no per-column model. The predictive coder's feature indices then fit in 16 bits.
constexpr std::size_t kMaxModelColumns = (1 << 14) - 1;

/// The layout of contiguous little-endian rows.
struct RowFormat {
  ElementKind kind = ElementKind::unsigned_integer;
  std::size_t element_size = 1;  ///< In bytes: 1, 2, 4 or 8.
  std::size_t n_features = 1;    ///< Elements per row, from 1 to kMaxFeatures.

  static constexpr std::size_t kMaxFeatures = std::size_t{1} << 28;

  std::size_t row_size() const { return element_size * n_features; }
  bool operator==(const RowFormat&) const = default;
};

}  // namespace featpress::lossless
