// Order-0 coding of byte sequences whose length the decoder knows.
#pragma once

#include <array>
#include <cstdint>

#include "codec/lossless/elements.hpp"
#include "support/bytes.hpp"

namespace featpress::lossless {

using ByteHistogram = std::array<std::uint32_t, 256>;

/// The counts are scaled down, rounding up, if `bytes` is too long for 32 bits.
ByteHistogram count_bytes(Bytes bytes);

/// The empirical entropy of the counted bytes, in bits for all of them.
double compute_entropy_bits(const ByteHistogram& histogram);

/// The order-0 entropy of nonempty `bytes` in bits per byte, from a sample of a few thousand.
double estimate_bits_per_byte(Bytes bytes);

/// Appends `bytes` verbatim, as a constant or coded with rANS: at most bytes.size() + 1 bytes.
void encode_bytes(Bytes bytes, ByteWriter& writer);
void decode_bytes(ByteReader& reader, MutableBytes bytes);

}  // namespace featpress::lossless
