#include "support/bytes.hpp"

#include <algorithm>
#include <array>

#include "support/checks.hpp"

namespace featpress {
namespace {

// Entry [k][b] is the CRC of byte b followed by k zero bytes, so 16 bytes take one round.
constexpr std::size_t kCrcStride = 16;
constexpr auto kCrcTables = [] {
  std::array<std::array<std::uint32_t, 256>, kCrcStride> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

}  // namespace

std::uint32_t crc32(std::span<const std::uint8_t> bytes, std::uint32_t crc) {
  crc = ~crc;
  for (; bytes.size() >= kCrcStride; bytes = bytes.subspan(kCrcStride)) {
    std::uint32_t next = 0;
    for (std::size_t i = kCrcStride; i-- > 0;) {
      const std::uint8_t carried = i < 4 ? static_cast<std::uint8_t>(crc >> (8 * i)) : 0;
      next ^= kCrcTables[kCrcStride - 1 - i][bytes[i] ^ carried];
    }
    crc = next;
  }
  for (const std::uint8_t byte : bytes) crc = (crc >> 8) ^ kCrcTables[0][(crc ^ byte) & 255];
  return ~crc;
}

void ByteWriter::append(const void* data, std::size_t size) {
  const auto* first = static_cast<const std::uint8_t*>(data);
  bytes.insert(bytes.end(), first, first + size);
}

void ByteWriter::put_varint(std::uint64_t value) {
  for (; value >= 128; value >>= 7) bytes.push_back(static_cast<std::uint8_t>(value | 128));
  bytes.push_back(static_cast<std::uint8_t>(value));
}

std::uint64_t ByteReader::get_varint() {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = get<std::uint8_t>();
    value |= static_cast<std::uint64_t>(byte & 127) << shift;
    if (byte < 128) return value;
  }
  fail<FormatError>("the ", what_, " is corrupt: a number in it runs past 64 bits");
}

std::span<const std::uint8_t> ByteReader::take(std::size_t count, std::size_t item_size) {
  require_format(item_size == 0 || count <= rest_.size() / item_size, "the ", what_,
                 " is truncated or corrupt: it needs ", count, " x ", item_size,
                 " more bytes and has ", rest_.size());
  const auto taken = rest_.first(count * item_size);
  rest_ = rest_.subspan(taken.size());
  return taken;
}

void ByteReader::require_end() const {
  require_format(rest_.empty(), "the ", what_, " is corrupt: ", rest_.size(),
                 " bytes follow its end");
}

std::vector<std::uint8_t> write_frame(const FrameKind& frame_kind, const ByteWriter& payload) {
  ByteWriter out;
  out.put_array(frame_kind.magic.data(), frame_kind.magic.size());
  out.put(frame_kind.version);
  out.put_array(payload.bytes.data(), payload.bytes.size());
  out.put(crc32(out.bytes));
  return std::move(out.bytes);
}

ByteReader read_frame(const FrameKind& frame_kind, std::span<const std::uint8_t> bytes) {
  constexpr std::size_t kCrcSize = sizeof(std::uint32_t);
  const auto& [magic, newest, what] = frame_kind;
  require_format(bytes.size() > magic.size() + kCrcSize &&
                     std::equal(magic.begin(), magic.end(), bytes.begin()),
                 "not a featpress ", what);
  const auto body = bytes.first(bytes.size() - kCrcSize);
  require_format(ByteReader(bytes.last(kCrcSize), what).get<std::uint32_t>() == crc32(body), "the ",
                 what, " is truncated or corrupt: its checksum does not match");
  ByteReader reader(body.subspan(magic.size()), what);
  const auto version = reader.get<std::uint8_t>();
  require_format(version >= 1 && version <= newest, "the ", what, " has format version ", version,
                 " and this featpress reads up to ", newest, ": upgrade featpress");
  return reader;
}

}  // namespace featpress
