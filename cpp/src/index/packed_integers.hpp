// Arrays of unsigned integers of one bit width, least significant bit first. Both functions touch
// the 8 bytes from the one in which an integer starts.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace featpress::ivf {

/// The width that holds `value`: 1 to 56, or 64, so that an integer never spans 9 bytes.
constexpr unsigned choose_width(std::uint64_t value) {
  const auto width = static_cast<unsigned>(std::bit_width(value | 1));
  return width > 56 ? 64 : width;
}

inline std::uint64_t read_packed(const std::uint8_t* bytes, unsigned width, std::size_t index) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes + index * width / 8, sizeof word);
  return word >> (index * width % 8) & ~0ULL >> (64 - width);
}

inline void write_packed(std::uint8_t* bytes, unsigned width, std::size_t index,
                         std::uint64_t value) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes + index * width / 8, sizeof word);
  word ^= (read_packed(bytes, width, index) ^ value) << (index * width % 8);
  std::memcpy(bytes + index * width / 8, &word, sizeof word);
}

}  // namespace featpress::ivf
