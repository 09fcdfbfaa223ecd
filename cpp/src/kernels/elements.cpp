// The conversions are branch-free loops, which the compiler vectorizes for each instruction set.
#include "kernels/elements.hpp"

#include <cfloat>

#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

float to_float(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }
std::uint32_t to_bits(float value) { return __builtin_bit_cast(std::uint32_t, value); }

/// NaN becomes `low`.
template <class T>
T clamp(T value, T low, T high) {
  value = value > low ? value : low;
  return value < high ? value : high;
}

std::uint32_t select(bool condition, std::uint32_t if_true, std::uint32_t if_false) {
  const std::uint32_t mask = -static_cast<std::uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

// float16 has 5 exponent bits with bias 15, and 10 fraction bits; float32 has 8, 127 and 23.
constexpr std::uint32_t kBiasDifference = (127U - 15U) << 23;

float widen_float16(std::uint16_t half) {
  const std::int32_t magnitude = half & 0x7FFF;
  const std::uint32_t normal = (static_cast<std::uint32_t>(magnitude) << 13) + kBiasDifference;
  const std::uint32_t subnormal = to_bits(static_cast<float>(magnitude) * 0x1p-24F);
  const std::uint32_t bits =
      select(magnitude < 0x400, subnormal, normal) | select(magnitude >= 0x7C00, 0x7F800000, 0);
  return to_float(bits | (half & 0x8000U) << 16);
}

std::uint16_t round_to_float16(float value) {
  const std::uint32_t bits = to_bits(value);
  const std::uint32_t largest = to_bits(65504), unclamped = bits & 0x7FFFFFFF;
  const std::uint32_t magnitude = select(unclamped < largest, unclamped, largest);
  const std::uint32_t normal = (magnitude - kBiasDifference + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // The last bit of a float32 near 0.5 has the weight of a subnormal float16's, 2^-24.
  const std::uint32_t subnormal = to_bits(to_float(magnitude) + 0.5F) - to_bits(0.5F);
  return static_cast<std::uint16_t>(select(magnitude < to_bits(0x1p-14F), subnormal, normal) |
                                    (bits >> 16 & 0x8000));
}

std::uint16_t round_to_bfloat16(float value) {
  const std::uint32_t bits = to_bits(clamp(value, -0x1.FEp127F, 0x1.FEp127F));
  return static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

template <class Element, class Convert>
void load_each(const std::uint8_t* source, std::size_t count, double* values, Convert convert) {
  for (std::size_t i = 0; i < count; ++i) {
    Element element;
    __builtin_memcpy(&element, source + i * sizeof(Element), sizeof(Element));
    values[i] = static_cast<double>(convert(element));
  }
}

template <class Element>
void load_each(const std::uint8_t* source, std::size_t count, double* values) {
  load_each<Element>(source, count, values, [](Element element) { return element; });
}

void load_values(ElementType type, const std::uint8_t* source, std::size_t count, double* values) {
  switch (type) {
    case ElementType::boolean:
    case ElementType::uint8:
      return load_each<std::uint8_t>(source, count, values);
    case ElementType::uint16:
      return load_each<std::uint16_t>(source, count, values);
    case ElementType::uint32:
      return load_each<std::uint32_t>(source, count, values);
    case ElementType::uint64:
      return load_each<std::uint64_t>(source, count, values);
    case ElementType::int8:
      return load_each<std::int8_t>(source, count, values);
    case ElementType::int16:
      return load_each<std::int16_t>(source, count, values);
    case ElementType::int32:
      return load_each<std::int32_t>(source, count, values);
    case ElementType::int64:
      return load_each<std::int64_t>(source, count, values);
    case ElementType::float16:
      return load_each<std::uint16_t>(source, count, values,
                                      [](std::uint16_t bits) { return widen_float16(bits); });
    case ElementType::float32:
      return load_each<float>(source, count, values);
    case ElementType::float64:
      return load_each<double>(source, count, values);
    case ElementType::bfloat16:
      return load_each<std::uint16_t>(source, count, values,
                                      [](std::uint32_t bits) { return to_float(bits << 16); });
    case ElementType::long_double:
      return load_each<long double>(source, count, values);
  }
}

template <class Real, class Convert>
void store_each(const Real* values, std::size_t count, std::uint8_t* destination, Convert convert) {
  for (std::size_t i = 0; i < count; ++i) {
    const auto element = convert(values[i]);
    __builtin_memcpy(destination + i * sizeof(element), &element, sizeof(element));
  }
}

/// `low` and `high` are the extreme values of Integer that a double holds exactly.
template <class Integer, class Real>
void store_integers(const Real* values, std::size_t count, std::uint8_t* destination, double low,
                    double high) {
  store_each(values, count, destination, [=](Real value) {
    if constexpr (sizeof(Integer) > 2) {
      return static_cast<Integer>(__builtin_rint(clamp<double>(value, low, high)));
    } else {
      // The last bit of this constant has weight 1, so adding it rounds.
      constexpr Real kRounder = sizeof(Real) == 4 ? 0x1.8p23 : 0x1.8p52;
      const Real rounded = value + kRounder - kRounder;
      return static_cast<Integer>(
          static_cast<int>(clamp(rounded, static_cast<Real>(low), static_cast<Real>(high))));
    }
  });
}

float narrow(float value) { return value; }
float narrow(double value) { return static_cast<float>(clamp<double>(value, -FLT_MAX, FLT_MAX)); }

template <class Real>
void store_values(ElementType type, const Real* values, std::size_t count,
                  std::uint8_t* destination) {
  switch (type) {
    case ElementType::boolean:
      return store_integers<std::uint8_t>(values, count, destination, 0, 1);
    case ElementType::uint8:
      return store_integers<std::uint8_t>(values, count, destination, 0, UINT8_MAX);
    case ElementType::uint16:
      return store_integers<std::uint16_t>(values, count, destination, 0, UINT16_MAX);
    case ElementType::uint32:
      return store_integers<std::uint32_t>(values, count, destination, 0, UINT32_MAX);
    case ElementType::uint64:
      return store_integers<std::uint64_t>(values, count, destination, 0, 0x1p64 - 0x1p11);
    case ElementType::int8:
      return store_integers<std::int8_t>(values, count, destination, INT8_MIN, INT8_MAX);
    case ElementType::int16:
      return store_integers<std::int16_t>(values, count, destination, INT16_MIN, INT16_MAX);
    case ElementType::int32:
      return store_integers<std::int32_t>(values, count, destination, INT32_MIN, INT32_MAX);
    case ElementType::int64:
      return store_integers<std::int64_t>(values, count, destination, -0x1p63, 0x1p63 - 0x1p10);
    case ElementType::float16:
      return store_each(values, count, destination,
                        [](Real value) { return round_to_float16(narrow(value)); });
    case ElementType::float32:
      return store_each(values, count, destination, [](Real value) { return narrow(value); });
    case ElementType::float64:
      return store_each(values, count, destination, [](double value) { return value; });
    case ElementType::bfloat16:
      return store_each(values, count, destination,
                        [](Real value) { return round_to_bfloat16(narrow(value)); });
    case ElementType::long_double:
      // x86 uses 10 of the 16 bytes; the others must not depend on the stack's content.
      __builtin_memset(destination, 0, count * sizeof(long double));
      for (std::size_t i = 0; i < count; ++i) {
        const long double element = values[i];
        __builtin_memcpy(destination + i * sizeof(element), &element,
                         LDBL_MANT_DIG == 64 ? 10 : sizeof(element));
      }
  }
}

using Doubles = Batch<double>;
constexpr std::size_t kUnroll = 4;

/// Calls body(k, a, b) on the vectors of `first` and `second`. k < kUnroll selects an accumulator,
/// so that consecutive additions are independent. The last vectors are padded with zeros.
template <class Body>
[[gnu::always_inline]] inline void for_each_vector(const double* first, const double* second,
                                                   std::size_t count, Body body) {
  constexpr std::size_t kStep = kLanes<double>;
  std::size_t start = 0;
  for (; start + kUnroll * kStep <= count; start += kUnroll * kStep) {
#pragma GCC unroll 4
    for (std::size_t k = 0; k < kUnroll; ++k)
      body(k, load(first + start + k * kStep), load(second + start + k * kStep));
  }
  for (; start + kStep <= count; start += kStep) body(0, load(first + start), load(second + start));
  if (start == count) return;
  double tails[2][kStep] = {};
  for (std::size_t i = 0; start + i < count; ++i) {
    tails[0][i] = first[start + i];
    tails[1][i] = second[start + i];
  }
  body(0, load(tails[0]), load(tails[1]));
}

RowMagnitude measure_row(const double* row, const double* centers, std::size_t count) {
  Doubles sums[kUnroll] = {0.0, 0.0, 0.0, 0.0}, maxima[kUnroll] = {0.0, 0.0, 0.0, 0.0};
  for_each_vector(row, centers, count, [&](std::size_t k, Doubles values, Doubles center) {
    sums[k] += values * values;
    maxima[k] = xsimd::max(maxima[k], xsimd::abs(values - center));
  });
  return {xsimd::reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3])),
          xsimd::reduce_max(
              xsimd::max(xsimd::max(maxima[0], maxima[1]), xsimd::max(maxima[2], maxima[3])))};
}

double sum_squared_differences(const double* first, const double* second, std::size_t count) {
  Doubles sums[kUnroll] = {0.0, 0.0, 0.0, 0.0};
  for_each_vector(first, second, count,
                  [&](std::size_t k, Doubles a, Doubles b) { sums[k] += (a - b) * (a - b); });
  return xsimd::reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

}  // namespace

const ElementKernels ElementKernels::FEATPRESS_KERNEL_SET{
    load_values, store_values<float>, store_values<double>, measure_row, sum_squared_differences};

}  // namespace featpress::kernels
