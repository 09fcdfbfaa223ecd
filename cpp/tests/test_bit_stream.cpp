#include "query/bit_stream.hpp"
#include "testing.hpp"

namespace featpress::codec {
namespace {

TEST_CASE("bits fill each byte from the lowest") {
  ByteWriter bytes;
  BitWriter writer(bytes);
  writer.put(0b101, 3);
  writer.put_rice(9, 2);  // Two ones, a zero, and the bits 1 0.
  writer.put_gamma(4);    // Two ones, a zero, and the low bits of 5.
  CHECK(bytes.bytes == std::vector<std::uint8_t>{0b01'011'101, 0b01'011});
}

TEST_CASE("bit codes round-trip across byte boundaries") {
  const auto values = testing::make_random<std::int64_t>(300, 0, -6e7, 6e7);
  ByteWriter bytes;
  BitWriter writer(bytes);
  for (std::size_t i = 0; i < values.size(); ++i) {
    writer.put_signed(values[i] >> i % 27);
    writer.put_rice(i, static_cast<int>(i % 9));
  }
  ByteReader source(bytes.bytes, "test");
  BitReader reader(source);
  for (std::size_t i = 0; i < values.size(); ++i) {
    REQUIRE(reader.get_signed() == values[i] >> i % 27);
    REQUIRE(reader.get_rice(static_cast<int>(i % 9)) == i);
  }
  CHECK(source.remaining() == 0);
}

TEST_CASE("truncated and oversized bit codes throw") {
  for (const auto& bytes :
       {std::vector<std::uint8_t>{0xFF}, {0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0, 0}}) {
    ByteReader source(bytes, "test");
    CHECK_THROWS_AS(BitReader(source).get_gamma(), FormatError);
  }
}

}  // namespace
}  // namespace featpress::codec
