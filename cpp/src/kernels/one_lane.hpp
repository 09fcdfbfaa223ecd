// Plain numbers under the names of the vector operations, so that one loop serves both.
#pragma once

#include <cstdint>

namespace featpress::kernels {
namespace {

// A mask, since a branch would be mispredicted.
[[gnu::always_inline]] inline std::int32_t select(bool which, std::int32_t a, std::int32_t b) {
  return b ^ ((a ^ b) & -std::int32_t{which});
}
[[gnu::always_inline]] inline std::int32_t min(std::int32_t a, std::int32_t b) {
  return b < a ? b : a;
}
[[gnu::always_inline]] inline bool any(bool selected) { return selected; }

// These wrap around, as vectors do.
[[gnu::always_inline]] inline std::int32_t sub(std::int32_t a, std::int32_t b) {
  return static_cast<std::int32_t>(std::int64_t{a} - b);
}
[[gnu::always_inline]] inline std::int32_t abs(std::int32_t a) { return sub(a ^ a >> 31, a >> 31); }

[[gnu::always_inline]] inline float to_float(std::int32_t a) { return static_cast<float>(a); }

template <class To, class From>
  requires(sizeof(From) == sizeof(std::int32_t))
[[gnu::always_inline]] inline To bitwise_cast(From a) {
  return __builtin_bit_cast(To, a);
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, T value) {
  *to = value;
}

[[gnu::always_inline]] inline std::int32_t gather(const std::int32_t* table, std::int32_t index) {
  return table[index];
}

[[gnu::always_inline]] inline int count_selected(bool selected) { return selected; }
[[gnu::always_inline]] inline std::int32_t load_selected(const std::int32_t* from, bool) {
  return *from;
}
[[gnu::always_inline]] inline int store_selected(std::int32_t* to, std::int32_t value,
                                                 bool selected) {
  *to = value;
  return selected;
}

}  // namespace
}  // namespace featpress::kernels
