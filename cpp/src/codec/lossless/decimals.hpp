// Floats that were parsed from text or rounded to decimal places, as integers and corrections.
#pragma once

#include "codec/lossless/column_coder.hpp"

namespace featpress::lossless {

/// Appends nonempty `rows` and returns true, if a sample of them has few decimal places.
bool encode_decimals(const ColumnCoder& columns, Bytes rows, ByteWriter& writer);
void decode_decimals(const ColumnCoder& columns, ByteReader& reader, MutableBytes rows);

}  // namespace featpress::lossless
