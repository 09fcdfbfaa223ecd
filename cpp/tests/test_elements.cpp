#include "kernels/dispatch.hpp"
#include "kernels/elements.hpp"
#include "testing.hpp"

namespace featpress {
namespace {

using kernels::ElementKernels;

/// The value of a 16-bit float with `fraction_bits`, from the definition.
double decode_float(int bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1, exponent = (bits & 0x7FFF) >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const double magnitude = std::ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                                      std::max(exponent, 1) - bias - fraction_bits);
  return bits & 0x8000 ? -magnitude : magnitude;
}

template <class Element, class Real>
std::vector<Element> store(ElementType type, const std::vector<Real>& values) {
  std::vector<Element> elements(values.size());
  auto* bytes = reinterpret_cast<std::uint8_t*>(elements.data());
  if constexpr (std::is_same_v<Real, float>) {
    kernels::active<ElementKernels>().store_floats(type, values.data(), values.size(), bytes);
  } else {
    kernels::active<ElementKernels>().store_doubles(type, values.data(), values.size(), bytes);
  }
  return elements;
}

template <class Element>
std::vector<double> load(ElementType type, const std::vector<Element>& elements) {
  std::vector<double> values(elements.size());
  kernels::active<ElementKernels>().load(
      type, reinterpret_cast<const std::uint8_t*>(elements.data()), values.size(), values.data());
  return values;
}

void check_16_bit_floats(ElementType type, int fraction_bits, int largest) {
  std::vector<std::uint16_t> patterns, ties_to_even;
  std::vector<double> values;
  std::vector<float> midpoints;
  for (const int sign : {0, 0x8000}) {
    for (int bits = sign; bits <= sign + largest; ++bits) {
      patterns.push_back(static_cast<std::uint16_t>(bits));
      values.push_back(decode_float(bits, fraction_bits));
      midpoints.push_back(
          static_cast<float>((values.back() + decode_float(bits + 1, fraction_bits)) / 2));
      ties_to_even.push_back(static_cast<std::uint16_t>(std::min(bits + bits % 2, sign + largest)));
    }
  }
  CHECK((load(type, patterns) == values));
  CHECK((store<std::uint16_t>(type, values) == patterns));
  CHECK((store<std::uint16_t>(type, midpoints) == ties_to_even));
}

template <class Integer>
void check_integers(ElementType type, std::size_t length) {
  constexpr double kLow = std::numeric_limits<Integer>::min();
  constexpr double kHigh = std::numeric_limits<Integer>::max();
  std::vector<float> values;
  std::vector<double> expected;
  for (const double value :
       testing::make_random<double>(length, 1, kLow - kHigh / 4, 1.3 * kHigh)) {
    values.push_back(static_cast<float>(std::round(2 * value) / 2));  // Half of them are ties.
    expected.push_back(std::clamp<double>(std::nearbyint(values.back()), kLow, kHigh));
  }
  CHECK(load(type, store<Integer>(type, values)) == expected);
  CHECK(load(type, store<Integer>(type, std::vector<double>(values.begin(), values.end()))) ==
        expected);
}

TEST_CASE("elements: every finite 16-bit float converts exactly, and ties round to even") {
  testing::for_each_instruction_set([] {
    check_16_bit_floats(ElementType::float16, 10, 0x7BFF);
    check_16_bit_floats(ElementType::bfloat16, 7, 0x7F7F);
  });
}

TEST_CASE("elements: integers are rounded to even and clamped") {
  testing::for_each_set_and_length([](std::size_t length) {
    check_integers<std::uint8_t>(ElementType::uint8, length);
    check_integers<std::int8_t>(ElementType::int8, length);
    check_integers<std::uint16_t>(ElementType::uint16, length);
    check_integers<std::int16_t>(ElementType::int16, length);
    check_integers<std::uint32_t>(ElementType::uint32, length);
    check_integers<std::int32_t>(ElementType::int32, length);
  });
}

TEST_CASE("elements: row reductions match scalar sums") {
  testing::for_each_set_and_length([](std::size_t length) {
    const auto row = testing::make_random<double>(length, 1);
    const auto centers = testing::make_random<double>(length, 2);
    double squared_norm = 0, squared_distance = 0, max_deviation = 0;
    for (std::size_t i = 0; i < length; ++i) {
      squared_norm += row[i] * row[i];
      squared_distance += (row[i] - centers[i]) * (row[i] - centers[i]);
      max_deviation = std::max(max_deviation, std::abs(row[i] - centers[i]));
    }
    const auto& active = kernels::active<ElementKernels>();
    const auto magnitude = active.measure(row.data(), centers.data(), length);
    CHECK(magnitude.max_deviation == max_deviation);
    CHECK(std::abs(magnitude.squared_norm - squared_norm) < testing::kTolerance<double>);
    CHECK(std::abs(active.compute_squared_distance(row.data(), centers.data(), length) -
                   squared_distance) < testing::kTolerance<double>);
  });
}

}  // namespace
}  // namespace featpress
