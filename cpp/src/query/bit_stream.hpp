// Bit streams with Rice and Elias gamma codes, on top of the byte streams.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "support/bytes.hpp"
#include "support/checks.hpp"

namespace featpress::codec {

/// Bits go into each byte from the lowest up.
class BitWriter {
 public:
  explicit BitWriter(ByteWriter& writer) : bytes_(writer.bytes) {}

  void put(std::uint64_t value, int bits) {
    for (int i = 0; i < bits; ++i, bit_offset_ = (bit_offset_ + 1) % 8) {
      if (bit_offset_ == 0) bytes_.push_back(0);
      bytes_.back() |= static_cast<std::uint8_t>((value >> i & 1) << bit_offset_);
    }
  }

  void put_rice(std::uint64_t value, int bits) {
    for (std::uint64_t high = value >> bits; high > 0; --high) put(1, 1);
    put(0, 1);
    put(value, bits);
  }

  /// Elias's gamma code of value + 1.
  void put_gamma(std::uint64_t value) {
    const int bits = static_cast<int>(std::bit_width(++value)) - 1;
    put_rice(static_cast<std::uint64_t>(bits), 0);
    put(value, bits);
  }

  void put_signed(std::int64_t value) {
    put_gamma(static_cast<std::uint64_t>(value << 1 ^ value >> 63));
  }

 private:
  std::vector<std::uint8_t>& bytes_;
  int bit_offset_ = 0;
};

class BitReader {
 public:
  explicit BitReader(ByteReader& reader) : reader_(reader) {}

  std::uint64_t get(int bits) {
    std::uint64_t value = 0;
    for (int i = 0; i < bits; ++i, bit_offset_ = (bit_offset_ + 1) % 8) {
      if (bit_offset_ == 0) byte_ = reader_.get<std::uint8_t>();
      value |= static_cast<std::uint64_t>(byte_ >> bit_offset_ & 1) << i;
    }
    return value;
  }

  std::uint64_t get_rice(int bits) {
    std::uint64_t high = 0;
    while (get(1)) ++high;
    return high << bits | get(bits);
  }

  std::uint64_t get_gamma() {
    const std::uint64_t bits = get_rice(0);
    require_format(bits <= 27, "the packet is corrupt: a number in it is too large");
    return (std::uint64_t{1} << bits | get(static_cast<int>(bits))) - 1;
  }

  std::int64_t get_signed() {
    const std::uint64_t zigzag = get_gamma();
    return static_cast<std::int64_t>(zigzag >> 1 ^ -(zigzag & 1));
  }

 private:
  ByteReader& reader_;
  std::uint8_t byte_ = 0;
  int bit_offset_ = 0;
};

}  // namespace featpress::codec
