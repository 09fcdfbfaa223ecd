// Bit fields of a code, most significant bit first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace featpress::fixed {

/// Reads up to 32 bits, and may touch 8 bytes from the first.
inline std::uint32_t read_bits(const std::uint8_t* code, std::size_t offset, int count) {
  std::uint64_t word = 0;
  std::memcpy(&word, code + offset / 8, sizeof word);
  return static_cast<std::uint32_t>(__builtin_bswap64(word) << (offset % 8) >> 1 >> (63 - count));
}

/// Appends fields to a code. The bits after the last are 0, and 8 more bytes may be overwritten.
class BitAppender {
 public:
  /// Keeps the first `offset` bits of `code`.
  explicit BitAppender(std::uint8_t* code, std::size_t offset = 0)
      : code_(code), offset_(offset), recent_(code[offset / 8] >> (8 - offset % 8)) {}

  /// `value` has `count` bits, from 1 to 32.
  void append(std::uint32_t value, int count) {
    recent_ = recent_ << count | value;
    const std::uint64_t word = __builtin_bswap64(recent_ << (64 - count - offset_ % 8));
    std::memcpy(code_ + offset_ / 8, &word, sizeof word);
    offset_ += count;
  }

  /// The last bits appended, the newest lowest.
  std::uint32_t get_recent_bits() const { return static_cast<std::uint32_t>(recent_); }

 private:
  std::uint8_t* code_;
  std::size_t offset_;
  std::uint64_t recent_;
};

}  // namespace featpress::fixed
