#include "codec/lossless/symbol_alphabet.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/random.hpp"
#include "codec/lossless/distinct_values.hpp"
#include "codec/lossless/element_stream.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

/// The bits of an element of `format` whose value is `number`, in [-128, 255].
std::uint64_t convert_integer(RowFormat format, int number) {
  if (format.kind < ElementKind::ieee_float) {
    return static_cast<std::uint64_t>(number) & ~std::uint64_t{0} >> (64 - 8 * format.element_size);
  }
  if (format.element_size == 8) return std::bit_cast<std::uint64_t>(static_cast<double>(number));
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(number));
  if (format.element_size == 4 || number == 0) return bits;
  if (format.kind == ElementKind::bfloat16) return bits >> 16;
  return (bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - ((127 - 15) << 10));
}

/// An unsigned number that ascends with the value of the element `bits`.
std::uint64_t get_sort_key(RowFormat format, std::uint64_t bits) {
  if (format.kind == ElementKind::unsigned_integer) return bits;
  const std::uint64_t sign = std::uint64_t{1} << (8 * format.element_size - 1);
  return format.kind != ElementKind::signed_integer && (bits & sign) ? ~bits & (sign - 1)
                                                                     : bits ^ sign;
}

}  // namespace

SymbolAlphabet::SymbolAlphabet(RowFormat format, Kind kind,
                               std::vector<std::uint64_t> listed_values)
    : element_size_(format.element_size), kind_(kind), listed_values_(std::move(listed_values)) {
  std::ranges::copy(listed_values_, values_.begin());
  for (int symbol = 0; symbol < 256 && kind != Kind::listed; ++symbol) {
    values_[symbol] = convert_integer(format, kind == Kind::signed_bytes ? symbol - 128 : symbol);
  }
  // One multiplier in seven is free of collisions. With any other, values that collide would merely
  // become exceptions.
  const auto find_symbol = [&](std::uint64_t value) { return symbols_by_hash_[hash_value(value)]; };
  for (std::uint64_t attempt = 0; attempt < 256; ++attempt) {
    multiplier_ = Random(0).bits(attempt) | 1;
    symbols_by_hash_.assign(std::size_t{1} << kHashBits, 0);
    for (std::size_t symbol = 256; symbol-- > 0;) {
      symbols_by_hash_[hash_value(values_[symbol])] = static_cast<std::uint8_t>(symbol);
    }
    if (std::ranges::all_of(values_,
                            [&](auto value) { return values_[find_symbol(value)] == value; }))
      break;
  }
}

std::optional<SymbolAlphabet> SymbolAlphabet::fit(RowFormat format, Bytes sample) {
  if (format.element_size == 1) {
    const bool is_signed = format.kind == ElementKind::signed_integer;
    return SymbolAlphabet(format, is_signed ? Kind::signed_bytes : Kind::unsigned_bytes, {});
  }
  const std::size_t size = format.element_size;
  const std::size_t element_count = sample.size() / size;
  const std::size_t draw_count = std::min<std::size_t>(element_count, 1 << 16);
  std::vector<std::uint8_t> drawn(draw_count * size);
  for (std::size_t draw = 0; draw < draw_count; ++draw) {
    const std::size_t i =
        draw_count == element_count ? draw : get_sample_index(draw, element_count);
    std::copy_n(&sample[i * size], size, &drawn[draw * size]);
  }
  std::optional<SymbolAlphabet> best;
  // Allows for an id column beside a descriptor, or for scattered missing values.
  std::size_t exception_limit = draw_count / 32 + 1;
  for (const Kind kind : {Kind::unsigned_bytes, Kind::signed_bytes}) {
    SymbolAlphabet alphabet(format, kind, {});
    const std::size_t exception_count = alphabet.map_to_symbols(drawn).exceptions.size();
    if (exception_count == 0) return alphabet;
    if (exception_count >= exception_limit) continue;
    exception_limit = exception_count;
    best = std::move(alphabet);
  }
  DistinctValues<std::uint64_t> distinct(256);
  for (std::size_t draw = 0; draw < draw_count; ++draw) {
    std::uint64_t value = 0;
    std::memcpy(&value, &drawn[draw * size], size);
    if (!distinct.insert(value)) return best;
  }
  // With few exceptions, the integers also cover values that the draws missed.
  if (best && exception_limit < draw_count / 1024) return best;
  std::vector<std::uint64_t> values = distinct.get_values();
  std::ranges::sort(values, {}, [&](std::uint64_t bits) { return get_sort_key(format, bits); });
  return SymbolAlphabet(format, Kind::listed, std::move(values));
}

SymbolAlphabet SymbolAlphabet::read(RowFormat format, ByteReader& reader) {
  const Kind kind{reader.get<std::uint8_t>()};
  require_format(kind <= Kind::listed, kCorruptData, "unknown alphabet kind");
  std::vector<std::uint64_t> values(kind == Kind::listed ? reader.get<std::uint8_t>() + 1 : 0);
  for (std::uint64_t& value : values) {
    std::memcpy(&value, reader.take(format.element_size).data(), format.element_size);
  }
  return {format, kind, std::move(values)};
}

void SymbolAlphabet::write(ByteWriter& writer) const {
  writer.put(static_cast<std::uint8_t>(kind_));
  if (kind_ == Kind::listed) writer.put(static_cast<std::uint8_t>(listed_values_.size() - 1));
  for (const std::uint64_t& value : listed_values_) {
    writer.put_array(reinterpret_cast<const std::uint8_t*>(&value), element_size_);
  }
}

MappedElements SymbolAlphabet::map_to_symbols(Bytes elements) const {
  MappedElements mapped{Buffer<std::uint8_t>(elements.size() / element_size_), {}};
  if (element_size_ == 1 && kind_ != Kind::listed) {
    std::ranges::transform(elements, mapped.symbols.begin(),
                           [first = values_[0]](std::uint8_t value) {
                             return static_cast<std::uint8_t>(value - first);
                           });
    return mapped;
  }
  visit_element_type(element_size_, [&]<class T>(T) {
    const std::uint8_t* table = symbols_by_hash_.data();
    std::uint8_t* __restrict symbols = mapped.symbols.data();
    for (std::size_t i = 0; i < elements.size() / sizeof(T); ++i) {
      const T value = load_element<T>(elements.data(), i);
      symbols[i] = table[hash_value(value)];
      if (values_[symbols[i]] != value) [[unlikely]] {
        symbols[i] = 0;
        mapped.exceptions.push_back(i);
      }
    }
  });
  return mapped;
}

void SymbolAlphabet::map_to_elements(Bytes symbols, MutableBytes elements) const {
  if (element_size_ == 1 && kind_ != Kind::listed) {
    std::ranges::transform(symbols, elements.begin(), [first = values_[0]](std::uint8_t symbol) {
      return static_cast<std::uint8_t>(symbol + first);
    });
    return;
  }
  visit_element_type(element_size_, [&]<class T>(T) {
    std::uint8_t* __restrict output = elements.data();
    for (std::size_t i = 0; const std::uint8_t symbol : symbols) {
      store_element(output, i++, static_cast<T>(values_[symbol]));
    }
  });
}

void SymbolAlphabet::encode_exceptions(Bytes elements, std::span<const std::uint64_t> exceptions,
                                       ByteWriter& writer) const {
  writer.put_varint(exceptions.size());
  std::vector<std::uint64_t> gaps(exceptions.size());
  std::adjacent_difference(exceptions.begin(), exceptions.end(), gaps.begin());
  encode_elements<std::uint64_t>(gaps, writer);
  visit_element_type(element_size_, [&]<class T>(T) {
    std::vector<T> values;
    values.reserve(exceptions.size());
    for (const std::uint64_t i : exceptions) values.push_back(load_element<T>(elements.data(), i));
    encode_elements<T>(values, writer);
  });
}

void SymbolAlphabet::decode_exceptions(ByteReader& reader, MutableBytes elements) const {
  const std::size_t element_count = elements.size() / element_size_;
  const std::uint64_t count = reader.get_varint();
  require_format(count <= element_count, kCorruptData, "a block has more exceptions than elements");
  std::vector<std::uint64_t> indices(count);
  decode_elements<std::uint64_t>(reader, indices);
  std::partial_sum(indices.begin(), indices.end(), indices.begin());
  visit_element_type(element_size_, [&]<class T>(T) {
    std::vector<T> values(count);
    decode_elements<T>(reader, values);
    for (std::size_t i = 0; i < count; ++i) {
      require_format(indices[i] < element_count, kCorruptData,
                     "an exception's index is out of range");
      store_element(elements.data(), indices[i], values[i]);
    }
  });
}

}  // namespace featpress::lossless
