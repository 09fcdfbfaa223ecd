#include "archive/stream_chunk.hpp"

#include <algorithm>
#include <utility>

#include "archive/lossy_coder.hpp"
#include "base/buffer.hpp"
#include "codec/lossless/lossless_codec.hpp"
#include "support/checks.hpp"

namespace featpress::archive {
namespace {

constexpr std::uint8_t kLosslessCodecMethod = 2;
constexpr std::size_t kSampleSize = std::size_t{1} << 16;

struct ChunkHeader {
  lossless::RowFormat format;
  std::size_t size;
};

ChunkHeader read_header(ByteReader& reader) {
  const ElementType type = read_element_type(reader);
  require_format(reader.get<std::uint8_t>() == kLosslessCodecMethod,
                 "the chunk is packed with a method that only Python reads");
  const std::uint64_t width = reader.get_varint(), row_count = reader.get_varint();
  require_format(width > 0 && width <= kStreamChunkSize &&
                     row_count <= kStreamChunkSize / (width * get_element_size(type)),
                 "the chunk claims ", row_count, " records of ", width, " values");
  const lossless::RowFormat format = get_row_format(type, width);
  return {format, row_count * format.row_size()};
}

Bytes pack_as(ElementType type, ByteSpan records, std::size_t record_size) {
  const std::size_t width = record_size / get_element_size(type);
  const Bytes block = lossless::LosslessCodec(get_row_format(type, width)).encode(records);
  ByteWriter writer;
  writer.put(static_cast<std::uint8_t>(type));
  writer.put(kLosslessCodecMethod);
  writer.put_varint(width);
  writer.put_varint(records.size() / record_size);
  writer.put_array(block.data(), block.size());
  return std::move(writer.bytes);
}

}  // namespace

Bytes pack_stream_chunk(ByteSpan records, std::size_t record_size) {
  // The values' type is not known here, so each likely one is tried on a sample.
  const ByteSpan sample =
      records.first(std::min(records.size(), round_up(kSampleSize, record_size)));
  ElementType best_type = ElementType::uint8;
  std::size_t best_size = SIZE_MAX;
  for (const auto type : {ElementType::uint8, ElementType::float16, ElementType::uint32,
                          ElementType::float32, ElementType::float64}) {
    if (record_size % get_element_size(type) != 0) break;
    if (const std::size_t size = pack_as(type, sample, record_size).size(); size < best_size) {
      best_type = type;
      best_size = size;
    }
  }
  return pack_as(best_type, records, record_size);
}

std::size_t get_stream_chunk_size(ByteSpan chunk) {
  ByteReader reader(chunk, "chunk");
  return read_header(reader).size;
}

Bytes unpack_stream_chunk(ByteSpan chunk) {
  ByteReader reader(chunk, "chunk");
  const auto [format, size] = read_header(reader);
  Bytes records(size);
  lossless::LosslessCodec(format).decode(reader.take(reader.remaining()), records);
  return records;
}

}  // namespace featpress::archive
