// Coding of integer sequences whose length the decoder knows, one byte plane at a time.
#pragma once

#include <span>

#include "support/bytes.hpp"

namespace featpress::lossless {

/// Appends `values`, after removing frequent zeros and indexing few distinct values where that
/// saves bytes. T is an unsigned integer of 1, 2, 4 or 8 bytes.
template <class T>
void encode_elements(std::span<const T> values, ByteWriter& writer);

template <class T>
void decode_elements(ByteReader& reader, std::span<T> values);

}  // namespace featpress::lossless
