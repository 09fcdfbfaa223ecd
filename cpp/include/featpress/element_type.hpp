#pragma once

#include <cstddef>
#include <cstdint>

namespace featpress {

/// The type of a stored array's values. Archives store these numbers.
enum class ElementType : std::uint8_t {
  boolean = 0,  ///< One byte.
  uint8 = 1,
  uint16 = 2,
  uint32 = 3,
  uint64 = 4,
  int8 = 5,
  int16 = 6,
  int32 = 7,
  int64 = 8,
  float16 = 9,
  float32 = 10,
  float64 = 11,
  bfloat16 = 12,
  long_double = 13,  ///< The 16 bytes of the writing machine's `long double`.
};

/// The size of one value of `type`, in bytes.
constexpr std::size_t get_element_size(ElementType type) {
  constexpr std::uint8_t kSizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 16};
  return kSizes[static_cast<std::size_t>(type)];
}

}  // namespace featpress
