// Positions are stored as the gap since the previous image's end, which is nearly always 0. The
// gaps wrap around modulo 2^64 for an image that shares an earlier one's data.
#include "archive/image_table.hpp"

#include <algorithm>
#include <array>

#include "support/checks.hpp"

namespace featpress::archive {
namespace {

constexpr std::uint64_t kMaxArraySize = std::uint64_t{1} << 56;
/// A name repeats at most this much of the previous one, which bounds the memory that a table
/// takes.
constexpr std::size_t kMaxSharedLength = 255;

enum ArrayFlag : std::uint8_t { kIsPresent = 1, kIsBigEndian = 2, kIsColumnMajor = 4 };

using StreamEnds = std::array<std::uint64_t, 256>;

void put_array(ByteWriter& writer, const std::optional<StoredArray>& array, StreamEnds& ends) {
  if (!array) {
    writer.put(std::uint8_t{0});
    return;
  }
  writer.put(static_cast<std::uint8_t>(kIsPresent | (array->is_big_endian ? kIsBigEndian : 0) |
                                       (array->is_column_major ? kIsColumnMajor : 0)));
  writer.put(array->stream);
  writer.put_varint(array->offset - ends[array->stream]);
  writer.put(static_cast<std::uint8_t>(array->element_type));
  writer.put(static_cast<std::uint8_t>(array->shape.size()));
  for (const std::uint64_t length : array->shape) writer.put_varint(length);
  ends[array->stream] = array->offset + array->compute_size();
}

std::optional<StoredArray> read_array(ByteReader& reader, StreamEnds& ends) {
  const auto flags = reader.get<std::uint8_t>();
  if (!(flags & kIsPresent)) return std::nullopt;
  StoredArray array;
  array.is_big_endian = flags & kIsBigEndian;
  array.is_column_major = flags & kIsColumnMajor;
  array.stream = reader.get<std::uint8_t>();
  array.offset = ends[array.stream] + reader.get_varint();
  array.element_type = read_element_type(reader);
  for (int rank = reader.get<std::uint8_t>(); rank > 0; --rank)
    array.shape.push_back(reader.get_varint());
  require_format(array.offset <= kMaxArraySize, "an array starts at byte ", array.offset);
  ends[array.stream] = array.offset + array.compute_size();
  return array;
}

std::vector<ImageEntry> decode_image_table(ByteSpan bytes, std::uint64_t row_count) {
  ByteReader reader(bytes, "image table");
  std::vector<ImageEntry> images;
  std::string name;
  StreamEnds ends{};
  for (std::uint64_t next_row = 0; reader.remaining();) {
    const auto shared_length = reader.get<std::uint8_t>();
    require_format(shared_length <= name.size(), "a name repeats more than the previous one has");
    const ByteSpan suffix = reader.take(reader.get_varint());
    name.resize(shared_length);
    name.append(suffix.begin(), suffix.end());
    const RowRange rows{next_row + reader.get_varint(), reader.get_varint()};
    require_format(rows.first <= row_count && rows.count <= row_count - rows.first,
                   "an image's rows are outside the archive's ", row_count);
    next_row = rows.first + rows.count;
    images.push_back({name, rows, read_array(reader, ends), read_array(reader, ends)});
  }
  return images;
}

}  // namespace

std::uint64_t StoredArray::compute_size() const {
  std::uint64_t size = get_element_size(element_type), bound = size;
  for (const std::uint64_t length : shape) {
    require_format(length <= kMaxArraySize / bound, "an array's shape is too large");
    size *= length;
    bound *= std::max<std::uint64_t>(length, 1);
  }
  return size;
}

Bytes encode_image_table(std::span<const ImageEntry> images) {
  ByteWriter writer;
  std::string_view previous_name;
  std::uint64_t next_row = 0;
  StreamEnds ends{};
  for (const ImageEntry& image : images) {
    const auto mismatch = std::ranges::mismatch(image.name, previous_name).in1;
    const std::size_t shared_length =
        std::min(static_cast<std::size_t>(mismatch - image.name.begin()), kMaxSharedLength);
    writer.put(static_cast<std::uint8_t>(shared_length));
    writer.put_varint(image.name.size() - shared_length);
    writer.put_array(image.name.data() + shared_length, image.name.size() - shared_length);
    previous_name = image.name;
    const std::uint64_t gap = image.rows.count ? image.rows.first - next_row : 0;
    writer.put_varint(gap);
    writer.put_varint(image.rows.count);
    next_row += gap + image.rows.count;
    put_array(writer, image.keypoints, ends);
    put_array(writer, image.descriptors, ends);
  }
  return std::move(writer.bytes);
}

std::vector<ImageEntry> read_image_table(const Reader& reader) {
  const std::size_t count = reader.directory().sections[kImageTable].size();
  if (count == 0) return {};
  const Bytes bytes = reader.read_chunk(kImageTable, count - 1);
  try {
    return decode_image_table(bytes, reader.row_map().row_count());
  } catch (const FormatError& error) {
    fail<FormatError>(reader.name(), ": the image table is corrupt: ", error.what());
  }
}

}  // namespace featpress::archive
