// Helpers for the unit tests.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "base/buffer.hpp"
#include "base/random.hpp"
#include "featpress/instruction_set.hpp"
#include "featpress/matrix_view.hpp"

namespace featpress::testing {

/// Lengths below, at and above whole vectors of 2 to 32 lanes.
inline constexpr std::size_t kLengths[] = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65, 131};

/// Calls body() once per instruction set that this CPU runs, with that set active.
template <class Body>
void for_each_instruction_set(const Body& body) {
  for (const std::string_view name : instruction_sets()) {  // The default set comes last.
    INFO("instruction set ", std::string(name));
    set_instruction_set(name);
    body();
  }
}

/// Calls body(length) for each of kLengths on each instruction set.
template <class Body>
void for_each_set_and_length(const Body& body) {
  for_each_instruction_set([&] {
    for (const std::size_t length : kLengths) {
      CAPTURE(length);
      body(length);
    }
  });
}

/// `count` aligned values, uniform on [low, high) and rounded down if T is an integer type.
template <class T>
Buffer<T> make_random(std::size_t count, std::uint64_t seed, double low = -1, double high = 1) {
  const Random random(seed);
  Buffer<T> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    const double value = low + (high - low) * random.uniform(i);
    values[i] = static_cast<T>(std::is_integral_v<T> ? std::floor(value) : value);
  }
  return values;
}

/// The largest absolute difference of two ranges. Infinity if their sizes differ or one holds NaN.
template <class Actual, class Expected>
double compute_max_error(const Actual& actual, const Expected& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (std::size(actual) != std::size(expected)) return kInfinity;
  double max_error = 0;
  for (std::size_t i = 0; i < std::size(actual); ++i) {
    const double error =
        std::abs(static_cast<double>(actual[i]) - static_cast<double>(expected[i]));
    max_error = std::isnan(error) ? kInfinity : std::max(max_error, error);
  }
  return max_error;
}

/// An absolute tolerance for a sum of up to a few hundred terms of magnitude 1, computed in T.
template <class T>
constexpr double kTolerance = 500 * std::numeric_limits<T>::epsilon();

}  // namespace featpress::testing
