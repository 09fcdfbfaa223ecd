#include "codec/fixed/tables.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

#include "base/lazy.hpp"

namespace featpress::fixed {
namespace {

constexpr float kLengthUnit = 1.0F / 4096;

class Tables {
 public:
  Tables() {
    for (const ShapeSource& source : kShapeSources) {
      auto& shape = shapes_.emplace_back(std::size_t{1} << source.window_bits);
      for (std::size_t i = 0; i < shape.size(); ++i) {
        int byte = 0;
        std::from_chars(source.hex_bytes + 2 * i, source.hex_bytes + 2 * i + 2, byte, 16);
        shape[i] = static_cast<std::int16_t>((byte - 128) * 256);
      }
    }
    for (const TableSource& source : kTableSources) tables.push_back(build_table(source));
  }

  std::vector<Table> tables;  ///< In the order of kTableSources.
  Buffer<float> values;

 private:
  const std::int16_t* get_shape(int window_bits, int tail_bits, ShapeKind kind) const {
    const auto found = std::ranges::find_if(kShapeSources, [&](const ShapeSource& source) {
      return source.window_bits == window_bits && source.tail_bits == tail_bits &&
             source.kind == kind;
    });
    return shapes_[found - kShapeSources.begin()].data();
  }
  Table build_table(const TableSource& source);

  std::vector<Buffer<std::int16_t>> shapes_;
};

const Tables& get_tables() {
  static const Lazy<Tables> tables;
  return tables.get([] { return Tables(); });
}

Table Tables::build_table(const TableSource& source) {
  const int cell_count = 1 << source.head_bits, middle = cell_count / 2;
  const auto edges = get_cell_edges(source.head_bits);
  Table table;
  table.value_offset = static_cast<std::int32_t>(values.size());
  table.error = source.error;
  double covariance = 0, variance = 0;
  for (int cell = 0; cell < cell_count; ++cell) {
    const int positive_cell = cell < middle ? middle - 1 - cell : cell - middle;
    const float unit = cell < middle ? -kLengthUnit : kLengthUnit;
    Table::Cell entry{unit * static_cast<float>(source.centers[positive_cell]),
                      unit * static_cast<float>(source.widths[positive_cell]), 0, nullptr};
    if (source.tail_bits == 0) {
      values.push_back(entry.center);
    } else {
      entry.inverse_width = 1 / entry.width;
      entry.shape = get_shape(source.window_bits, source.tail_bits,
                              get_shape_kind(source.head_bits, positive_cell));
      for (const std::int16_t value : std::span(entry.shape, 1U << source.window_bits)) {
        values.push_back(entry.center + entry.width * (static_cast<float>(value) / 32768));
      }
    }
    table.cells.push_back(entry);

    const double low = edges[cell], high = edges[cell + 1], offset = cell - (cell_count - 1) / 2.0;
    covariance += offset * (std::exp(-low * low / 2) - std::exp(-high * high / 2)) /
                  std::sqrt(2 * std::numbers::pi);
    variance += offset * offset *
                (std::erf(high / std::numbers::sqrt2) - std::erf(low / std::numbers::sqrt2)) / 2;
  }
  table.cell_step = source.head_bits > 0 ? static_cast<float>(covariance / variance) : 0;
  return table;
}

}  // namespace

const Table& get_table(int window_bits, int head_bits, int tail_bits) {
  const auto found = std::ranges::find_if(kTableSources, [&](const TableSource& source) {
    return source.head_bits == head_bits && source.tail_bits == tail_bits &&
           (tail_bits == 0 || source.window_bits == window_bits);
  });
  return get_tables().tables[found - kTableSources.begin()];
}

const float* get_table_values() { return get_tables().values.data(); }

}  // namespace featpress::fixed
