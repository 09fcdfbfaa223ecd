#include "featpress/errors.hpp"
#include "support/bytes.hpp"
#include "testing.hpp"

namespace featpress {
namespace {

using Bytes = std::vector<std::uint8_t>;

std::uint32_t compute_crc32_bitwise(std::span<const std::uint8_t> bytes) {
  std::uint32_t crc = ~0U;
  for (const std::uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc & 1 ? crc >> 1 ^ 0xEDB88320 : crc >> 1;
  }
  return ~crc;
}

TEST_CASE("crc32 matches its check value and the bitwise definition") {
  CHECK(crc32(Bytes{'1', '2', '3', '4', '5', '6', '7', '8', '9'}) == 0xCBF43926);
  for (const std::size_t length : testing::kLengths) {
    const auto values = testing::make_random<std::uint8_t>(length, length, 0, 256);
    const std::span bytes(values);
    CHECK(crc32(bytes) == compute_crc32_bitwise(bytes));
    CHECK(crc32(bytes.subspan(length / 3), crc32(bytes.first(length / 3))) == crc32(bytes));
  }
}

TEST_CASE("integers are little-endian and varints are LEB128") {
  ByteWriter writer;
  writer.put<std::uint16_t>(0x0102);
  writer.put_varint(127);
  writer.put_varint(300);
  CHECK(writer.bytes == Bytes{0x02, 0x01, 0x7F, 0xAC, 0x02});
  writer.put_varint(UINT64_MAX);

  ByteReader reader(writer.bytes, "test");
  CHECK(reader.get<std::uint16_t>() == 0x0102);
  CHECK(reader.get_varint() == 127);
  CHECK(reader.get_varint() == 300);
  CHECK_THROWS_AS(reader.require_end(), FormatError);
  CHECK(reader.get_varint() == UINT64_MAX);
  CHECK_NOTHROW(reader.require_end());
}

TEST_CASE("a reader rejects reads past its end before it allocates") {
  const Bytes bytes(11, 0xFF);
  CHECK_THROWS_AS(ByteReader(bytes, "test").get_varint(), FormatError);
  CHECK_THROWS_AS(ByteReader(bytes, "test").get_array<std::uint32_t>(3), FormatError);
  // The size in bytes of this count overflows to 8.
  CHECK_THROWS_AS(ByteReader(bytes, "test").get_array<double>((1ULL << 61) + 1), FormatError);
}

TEST_CASE("a frame detects every flipped bit, truncation, another kind and a newer version") {
  constexpr FrameKind kKind{"TEST", 1, "test"};
  ByteWriter payload;
  payload.put(2.5);
  const Bytes frame = write_frame(kKind, payload);
  CHECK(read_frame(kKind, frame).get<double>() == 2.5);

  for (std::size_t bit = 0; bit < 8 * frame.size(); ++bit) {
    Bytes corrupt = frame;
    corrupt[bit / 8] ^= 1 << bit % 8;
    CHECK_THROWS_AS(read_frame(kKind, corrupt), FormatError);
    CHECK_THROWS_AS(read_frame(kKind, std::span(frame).first(bit / 8)), FormatError);
  }
  CHECK_THROWS_AS(read_frame({"ELSE", 1, "other"}, frame), FormatError);
  CHECK_THROWS_AS(read_frame(kKind, write_frame({"TEST", 2, "test"}, payload)), FormatError);
}

}  // namespace
}  // namespace featpress
