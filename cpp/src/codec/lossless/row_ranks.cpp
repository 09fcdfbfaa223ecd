#include "codec/lossless/row_ranks.hpp"

#include <algorithm>

#include "base/buffer.hpp"
#include "codec/lossless/distinct_values.hpp"
#include "codec/lossless/element_stream.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

constexpr std::size_t kMaxDistinctCount = 65535;

/// Codes the distinct values of all rows, as one column.
ColumnCoder make_value_coder(RowFormat format) {
  return ColumnCoder({format.kind, format.element_size, 1});
}

/// True if, in a few rows, a third of the nonzero elements repeat an earlier one.
template <class T>
bool detect_repeated_values(Bytes rows, std::size_t n_features) {
  const std::size_t row_count = rows.size() / sizeof(T) / n_features;
  std::size_t nonzero_count = 0, distinct_count = 0;
  for (std::size_t draw = 0; draw < 8 && nonzero_count < 256; ++draw) {
    const std::size_t first = get_sample_index(draw, row_count) * n_features;
    DistinctValues<T> distinct(std::min<std::size_t>(n_features, 512));
    for (std::size_t i = first; i < first + n_features; ++i) {
      const T value = load_element<T>(rows.data(), i);
      if (value == 0) continue;
      if (!distinct.insert(value)) break;
      ++nonzero_count;
    }
    distinct_count += distinct.get_values().size();
  }
  return 3 * distinct_count < 2 * nonzero_count;
}

template <class T>
bool encode_typed(RowFormat format, Bytes rows, ByteWriter& writer) {
  const std::size_t n_features = format.n_features;
  if (!detect_repeated_values<T>(rows, n_features)) return false;
  Buffer<T> row(n_features);
  Buffer<std::uint16_t> counts, ranks(rows.size() / sizeof(T));
  std::vector<T> values;
  for (std::size_t first = 0; first < ranks.size(); first += n_features) {
    std::memcpy(row.data(), &rows[first * sizeof(T)], format.row_size());
    const auto distinct =
        rank_values<T>(row, std::min(n_features, kMaxDistinctCount), &ranks[first]);
    if (distinct.empty()) return false;
    counts.push_back(static_cast<std::uint16_t>(distinct.size()));
    values.insert(values.end(), distinct.begin(), distinct.end());
  }
  encode_elements<std::uint16_t>(counts, writer);
  make_value_coder(format).encode(view_bytes(values), writer);
  encode_elements<std::uint16_t>(ranks, writer);
  return true;
}

template <class T>
void decode_typed(RowFormat format, ByteReader& reader, MutableBytes rows) {
  Buffer<std::uint16_t> counts(rows.size() / format.row_size()), ranks(rows.size() / sizeof(T));
  decode_elements<std::uint16_t>(reader, counts);
  std::size_t value_count = 0;
  for (const std::size_t count : counts) {
    require_format(count <= format.n_features, kCorruptData,
                   "a row has more distinct values than elements");
    value_count += count;
  }
  Buffer<T> values(value_count);
  make_value_coder(format).decode(reader, view_bytes(values));
  decode_elements<std::uint16_t>(reader, ranks);
  const T* row_values = values.data();
  for (std::size_t i = 0; const std::size_t count : counts) {
    for (const std::size_t end = i + format.n_features; i < end; ++i) {
      require_format(ranks[i] < count, kCorruptData, "a rank is out of range");
      store_element(rows.data(), i, row_values[ranks[i]]);
    }
    row_values += count;
  }
}

}  // namespace

bool encode_row_ranks(const ColumnCoder& columns, Bytes rows, ByteWriter& writer) {
  const RowFormat format = columns.get_format();
  // Integers have no scale factor that differs from row to row.
  if (format.kind < ElementKind::ieee_float || format.n_features < 8) return false;
  return visit_element_type(format.element_size,
                            [&]<class T>(T) { return encode_typed<T>(format, rows, writer); });
}

void decode_row_ranks(const ColumnCoder& columns, ByteReader& reader, MutableBytes rows) {
  const RowFormat format = columns.get_format();
  visit_element_type(format.element_size,
                     [&]<class T>(T) { decode_typed<T>(format, reader, rows); });
}

}  // namespace featpress::lossless
