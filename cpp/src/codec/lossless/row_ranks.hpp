// Rows that each have their own few distinct values, as normalized histograms do. Such a row is
// stored as those values, and each element's rank among them.
#pragma once

#include "codec/lossless/column_coder.hpp"

namespace featpress::lossless {

/// Appends nonempty `rows` and returns true, if a sample of them repeats values within rows.
bool encode_row_ranks(const ColumnCoder& columns, Bytes rows, ByteWriter& writer);
void decode_row_ranks(const ColumnCoder& columns, ByteReader& reader, MutableBytes rows);

}  // namespace featpress::lossless
