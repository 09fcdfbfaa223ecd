// Elements as unsigned integers of their size, which is how all of the lossless coders see them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace featpress::lossless {

using Bytes = std::span<const std::uint8_t>;
using MutableBytes = std::span<std::uint8_t>;

/// The start of every FormatError message about a model or a block.
constexpr const char* kCorruptData = "the lossless data is corrupt: ";

/// Element `index` of an array at any alignment.
template <class T>
T load_element(const std::uint8_t* array, std::size_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store_element(std::uint8_t* array, std::size_t index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

/// The bytes of a vector of elements.
template <class Vector>
MutableBytes view_bytes(Vector& values) {
  return {reinterpret_cast<std::uint8_t*>(values.data()), values.size() * sizeof(values[0])};
}

/// Returns visit(T{}) for the unsigned type T of `element_size` bytes.
template <class Visit>
decltype(auto) visit_element_type(std::size_t element_size, const Visit& visit) {
  if (element_size == 1) return visit(std::uint8_t{});
  if (element_size == 2) return visit(std::uint16_t{});
  if (element_size == 4) return visit(std::uint32_t{});
  return visit(std::uint64_t{});
}

/// Maps the two's complement values 0, -1, 1, -2, ... to 0, 1, 2, 3, ...
template <class T>
constexpr T encode_zigzag(T value) {
  return static_cast<T>((value << 1) ^ (T{0} - (value >> (8 * sizeof(T) - 1))));
}

template <class T>
constexpr T decode_zigzag(T code) {
  return static_cast<T>((code >> 1) ^ (T{0} - (code & 1)));
}

/// Index `draw` of a fixed low-discrepancy sequence in [0, count), which no row width aliases with.
constexpr std::size_t get_sample_index(std::size_t draw, std::size_t count) {
  const std::uint64_t fraction = draw * 0x9E3779B97F4A7C15;
  return static_cast<std::size_t>((static_cast<__uint128_t>(fraction) * count) >> 64);
}

}  // namespace featpress::lossless
