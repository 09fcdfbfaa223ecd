#include "codec/lossless/decimals.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "base/buffer.hpp"
#include "codec/lossless/element_stream.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

constexpr int kMaxPlaceCount = 15;

bool supports_decimals(RowFormat format) {
  return format.kind == ElementKind::ieee_float && format.element_size >= 4;
}

/// Converts between the bits of a float and the code 2·|value|·10^place_count + sign.
template <class T>
class DecimalScale {
 public:
  using Float = std::conditional_t<sizeof(T) == 4, float, double>;
  static constexpr int kPrecision = std::numeric_limits<Float>::digits;

  explicit DecimalScale(int place_count) {
    for (int i = 0; i < place_count; ++i) power_ *= 10;
    reciprocal_shift_ = 62 + static_cast<int>(std::bit_width(power_));
    reciprocal_ = static_cast<std::uint64_t>((__uint128_t{1} << reciprocal_shift_) / power_);
  }

  /// The nearest code. It has magnitude zero for NaN and for values out of range.
  T round_to_code(T bits) const {
    constexpr auto kLimit = static_cast<double>(T{1} << (kSignShift - 1));
    const double scaled =
        std::abs(double{std::bit_cast<Float>(bits)}) * static_cast<double>(power_);
    const auto magnitude =
        static_cast<T>(static_cast<std::int64_t>(scaled < kLimit ? scaled + 0.5 : 0));
    return magnitude << 1 | bits >> kSignShift;
  }

  /// Almost always the nearest float. Integer arithmetic makes it the same on every machine.
  T convert_to_bits(T code) const {
    const T sign = code << kSignShift;
    const std::uint64_t magnitude = code >> 1;
    if (magnitude == 0) return sign;
    const int zero_count = std::countl_zero(magnitude);
    const auto product =
        static_cast<std::uint64_t>(__uint128_t{magnitude << zero_count} * reciprocal_ >> 64);
    const int width = static_cast<int>(std::bit_width(product));
    const auto significand = static_cast<T>(((product >> (width - kPrecision - 1)) + 1) >> 1);
    const int exponent = width + 63 - zero_count - reciprocal_shift_;
    // The significand's leading bit adds the last 1 of the exponent's bias.
    const auto biased = static_cast<T>(exponent + std::numeric_limits<Float>::max_exponent - 2);
    return sign + (biased << (kPrecision - 1)) + significand;
  }

  T compute_correction(T bits, T code) const {
    return encode_zigzag<T>(bits - convert_to_bits(code));
  }

 private:
  static constexpr int kSignShift = 8 * sizeof(T) - 1;

  std::uint64_t power_ = 1, reciprocal_;
  int reciprocal_shift_;
};

/// The number of decimal places that codes a sample in the fewest bits, if that beats binary.
template <class T>
std::optional<int> choose_place_count(Bytes rows) {
  std::vector<T> sample;
  T used_bits = T{1} << (DecimalScale<T>::kPrecision - 1);
  for (std::size_t draw = 0; draw < 1024 && sample.size() < 48; ++draw) {
    const T bits = load_element<T>(rows.data(), get_sample_index(draw, rows.size() / sizeof(T)));
    if (static_cast<T>(bits << 1) != 0) sample.push_back(bits);
    used_bits |= bits;
  }
  // On this scale, binary floats cost about as many bits as they use of the significand, plus two.
  auto best_cost =
      (DecimalScale<T>::kPrecision + 1 - std::countr_zero(used_bits)) * std::ssize(sample);
  std::optional<int> best;
  for (int place_count = 0; place_count <= kMaxPlaceCount; ++place_count) {
    const DecimalScale<T> scale(place_count);
    std::ptrdiff_t cost = 0;
    for (const T bits : sample) {
      const T code = scale.round_to_code(bits);
      const T correction = scale.compute_correction(bits, code);
      cost += static_cast<int>(std::bit_width(code)) + 1;
      if (correction != 0) cost += static_cast<int>(std::bit_width(correction)) + 2;
    }
    if (cost >= best_cost) continue;
    best_cost = cost;
    best = place_count;
  }
  return best;
}

template <class T>
bool encode_typed(const ColumnCoder& columns, Bytes rows, ByteWriter& writer) {
  const auto place_count = choose_place_count<T>(rows);
  if (!place_count) return false;
  const DecimalScale<T> scale(*place_count);
  Buffer<std::uint8_t> codes(rows.size());
  Buffer<T> corrections(rows.size() / sizeof(T));
  for (std::size_t i = 0; i < corrections.size(); ++i) {
    const T bits = load_element<T>(rows.data(), i);
    const T code = scale.round_to_code(bits);
    store_element(codes.data(), i, code);
    corrections[i] = scale.compute_correction(bits, code);
  }
  writer.put(static_cast<std::uint8_t>(*place_count));
  columns.copy_for_unsigned().encode(codes, writer);
  encode_elements<T>(corrections, writer);
  return true;
}

template <class T>
void decode_typed(const ColumnCoder& columns, ByteReader& reader, MutableBytes rows) {
  const int place_count = reader.get<std::uint8_t>();
  require_format(place_count <= kMaxPlaceCount, kCorruptData, "a block has ", place_count,
                 " decimal places");
  const DecimalScale<T> scale(place_count);
  columns.copy_for_unsigned().decode(reader, rows);
  Buffer<T> corrections(rows.size() / sizeof(T));
  decode_elements<T>(reader, corrections);
  for (std::size_t i = 0; const T correction : corrections) {
    const T code = load_element<T>(rows.data(), i);
    store_element<T>(rows.data(), i++, scale.convert_to_bits(code) + decode_zigzag(correction));
  }
}

}  // namespace

bool encode_decimals(const ColumnCoder& columns, Bytes rows, ByteWriter& writer) {
  const RowFormat format = columns.get_format();
  if (!supports_decimals(format)) return false;
  return format.element_size == 4 ? encode_typed<std::uint32_t>(columns, rows, writer)
                                  : encode_typed<std::uint64_t>(columns, rows, writer);
}

void decode_decimals(const ColumnCoder& columns, ByteReader& reader, MutableBytes rows) {
  const RowFormat format = columns.get_format();
  require_format(supports_decimals(format), kCorruptData,
                 "only float32 and float64 have decimal blocks");
  if (format.element_size == 4) {
    decode_typed<std::uint32_t>(columns, reader, rows);
  } else {
    decode_typed<std::uint64_t>(columns, reader, rows);
  }
}

}  // namespace featpress::lossless
