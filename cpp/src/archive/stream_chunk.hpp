// Chunks of the exact content that C++ can unpack. The others need Zstandard or LZMA, which only
// the Python layer has.
#pragma once

#include <cstddef>

#include "archive/file.hpp"

namespace featpress::archive {

/// A stream's chunks hold as many whole records as fit in this many bytes.
inline constexpr std::size_t kStreamChunkSize = std::size_t{4} << 20;

/// Packs `records`, each of `record_size` bytes, with LosslessCodec.
Bytes pack_stream_chunk(ByteSpan records, std::size_t record_size);

/// The unpacked size of a chunk that pack_stream_chunk() wrote. Throws FormatError for any other.
std::size_t get_stream_chunk_size(ByteSpan chunk);

Bytes unpack_stream_chunk(ByteSpan chunk);

}  // namespace featpress::archive
