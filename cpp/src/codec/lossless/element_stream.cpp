#include "codec/lossless/element_stream.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "base/buffer.hpp"
#include "codec/lossless/byte_stream.hpp"
#include "codec/lossless/distinct_values.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

constexpr std::uint8_t kSparseFlag = 1, kDictionaryFlag = 2;
constexpr std::size_t kMaxDictionarySize = 1 << 16;

template <class T>
void encode_planes(std::span<const T> values, ByteWriter& writer) {
  Buffer<std::uint8_t> plane(values.size());
  for (std::size_t k = 0; k < sizeof(T); ++k) {
    std::ranges::transform(values, plane.begin(),
                           [k](T value) { return static_cast<std::uint8_t>(value >> (8 * k)); });
    encode_bytes(plane, writer);
  }
}

template <class T>
void decode_planes(ByteReader& reader, std::span<T> values) {
  const std::size_t count = values.size();
  Buffer<std::uint8_t> buffer(count * sizeof(T));
  const std::uint8_t* planes = buffer.data();
  for (std::size_t k = 0; k < sizeof(T); ++k) {
    decode_bytes(reader, MutableBytes(buffer).subspan(k * count, count));
  }
  // Byte stores let the compiler interleave the planes with vector shuffles.
  auto* __restrict output = reinterpret_cast<std::uint8_t*>(values.data());
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t k = 0; k < sizeof(T); ++k) output[i * sizeof(T) + k] = planes[k * count + i];
  }
}

/// The bits that differ between any two of `values`.
template <class T>
T find_varying_bits(std::span<const T> values) {
  T varying = 0;
  for (const T value : values) varying |= value ^ values[0];
  return varying;
}

/// True if more than one byte plane varies. Planes are coded independently, so they then pay
/// repeatedly for a value that is frequent as a whole.
template <class T>
bool spans_planes(T varying_bits) {
  return varying_bits != 0 && (static_cast<int>(std::bit_width(varying_bits)) - 1) / 8 !=
                                  std::countr_zero(varying_bits) / 8;
}

/// Tests a sample for enough repeats that building a dictionary is worth trying.
template <class T>
bool may_repay_dictionary(std::span<const T> values) {
  const T varying_bits = find_varying_bits(values);
  if (!spans_planes(varying_bits) || values.size() < 32) return false;
  // Up to 20 varying bits, as in float16, planes lose little unless the indices fit in one byte.
  const std::size_t draw_count = std::min<std::size_t>(values.size(), 1024);
  const std::size_t limit = std::popcount(varying_bits) > 20 ? draw_count * 31 / 32 : 256;
  const std::size_t stride = values.size() / draw_count;
  DistinctValues<T> seen(limit);
  for (std::size_t draw = 0; draw < draw_count; ++draw) {
    if (!seen.insert(values[draw * stride + get_sample_index(draw, stride)])) return false;
  }
  return true;
}

template <class T>
std::optional<ByteWriter> encode_with_dictionary(std::span<const T> values) {
  Buffer<std::uint16_t> indices(values.size());
  auto dictionary =
      rank_values(values, std::min(kMaxDictionarySize, values.size() * 7 / 8), indices.data());
  if (dictionary.empty()) return std::nullopt;
  std::adjacent_difference(dictionary.begin(), dictionary.end(), dictionary.begin());
  ByteWriter writer;
  writer.put_varint(dictionary.size());
  encode_planes<T>(dictionary, writer);
  encode_planes<std::uint16_t>(indices, writer);
  return writer;
}

template <class T>
void decode_with_dictionary(ByteReader& reader, std::span<T> values) {
  const std::uint64_t size = reader.get_varint();
  require_format(size <= std::min(kMaxDictionarySize, values.size()), kCorruptData,
                 "a dictionary of ", size, " values is too large");
  Buffer<T> dictionary(size);
  decode_planes<T>(reader, dictionary);
  std::partial_sum(dictionary.begin(), dictionary.end(), dictionary.begin());
  Buffer<std::uint16_t> indices(values.size());
  decode_planes<std::uint16_t>(reader, indices);
  for (std::size_t i = 0; i < values.size(); ++i) {
    require_format(indices[i] < size, kCorruptData, "a dictionary index is out of range");
    values[i] = dictionary[indices[i]];
  }
}

/// Appends `values` as planes or with a dictionary, and returns the flag that says which.
template <class T>
std::uint8_t encode_dense(std::span<const T> values, ByteWriter& writer) {
  const std::size_t start = writer.bytes.size();
  encode_planes(values, writer);
  if (!may_repay_dictionary(values)) return 0;
  const auto indexed = encode_with_dictionary(values);
  if (!indexed || indexed->bytes.size() >= writer.bytes.size() - start) return 0;
  writer.bytes.resize(start);
  writer.put_array(indexed->bytes.data(), indexed->bytes.size());
  return kDictionaryFlag;
}

template <class T>
std::uint8_t encode_sparse(std::span<const T> values, ByteWriter& writer) {
  Buffer<std::uint8_t> mask(ceil_div(values.size(), 8));
  Buffer<T> nonzeros(values.size());
  std::size_t nonzero_count = 0;
  for (std::size_t first = 0; first < values.size(); first += 8) {
    unsigned bits = 0;
    for (std::size_t i = first; i < std::min(first + 8, values.size()); ++i) {
      const T value = values[i];
      bits |= unsigned{value != 0} << (i - first);
      nonzeros[nonzero_count] = value;
      nonzero_count += value != 0;
    }
    mask[first / 8] = static_cast<std::uint8_t>(bits);
  }
  encode_bytes(mask, writer);
  return kSparseFlag | encode_dense<T>({nonzeros.data(), nonzero_count}, writer);
}

template <class T>
void decode_dense(ByteReader& reader, std::uint8_t flags, std::span<T> values) {
  if (flags & kDictionaryFlag) {
    decode_with_dictionary(reader, values);
  } else {
    decode_planes(reader, values);
  }
}

template <class T>
void decode_sparse(ByteReader& reader, std::uint8_t flags, std::span<T> values) {
  Buffer<std::uint64_t> mask(ceil_div(values.size(), 64), 0);
  decode_bytes(reader, view_bytes(mask).first(ceil_div(values.size(), 8)));
  require_format(mask.back() >> 1 >> ((values.size() - 1) % 64) == 0, kCorruptData,
                 "a mask has bits past its last value");
  std::size_t nonzero_count = 0;
  for (const std::uint64_t bits : mask)
    nonzero_count += static_cast<std::size_t>(std::popcount(bits));
  Buffer<T> nonzeros(nonzero_count);
  decode_dense<T>(reader, flags, nonzeros);
  std::ranges::fill(values, 0);
  const T* next = nonzeros.data();
  for (std::size_t word = 0; word < mask.size(); ++word) {
    for (std::uint64_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      values[64 * word + static_cast<std::size_t>(std::countr_zero(bits))] = *next++;
    }
  }
}

}  // namespace

template <class T>
void encode_elements(std::span<const T> values, ByteWriter& writer) {
  if (values.empty()) return;
  const auto zero_count = static_cast<std::size_t>(std::ranges::count(values, 0));
  // Beyond 80% zeros, a mask is faster and has the finer probabilities.
  const bool is_sparse =
      zero_count > values.size() * 4 / 5 ||
      (zero_count > values.size() / 32 && spans_planes(find_varying_bits(values)));
  const std::size_t flags_offset = writer.bytes.size();
  writer.put<std::uint8_t>(0);
  const std::uint8_t flags =
      is_sparse ? encode_sparse(values, writer) : encode_dense(values, writer);
  writer.bytes[flags_offset] = flags;
}

template <class T>
void decode_elements(ByteReader& reader, std::span<T> values) {
  if (values.empty()) return;
  const auto flags = reader.get<std::uint8_t>();
  require_format(flags <= (kSparseFlag | kDictionaryFlag), kCorruptData,
                 "unknown element stream flags");
  if (flags & kSparseFlag) {
    decode_sparse(reader, flags, values);
  } else {
    decode_dense(reader, flags, values);
  }
}

template void encode_elements(std::span<const std::uint8_t>, ByteWriter&);
template void encode_elements(std::span<const std::uint16_t>, ByteWriter&);
template void encode_elements(std::span<const std::uint32_t>, ByteWriter&);
template void encode_elements(std::span<const std::uint64_t>, ByteWriter&);
template void decode_elements(ByteReader&, std::span<std::uint8_t>);
template void decode_elements(ByteReader&, std::span<std::uint16_t>);
template void decode_elements(ByteReader&, std::span<std::uint32_t>);
template void decode_elements(ByteReader&, std::span<std::uint64_t>);

}  // namespace featpress::lossless
