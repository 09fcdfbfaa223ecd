#include "archive/lossy_coder.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <numeric>
#include <utility>

#include "codec/entropy/seek_table.hpp"
#include "codec/lossless/lossless_codec.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/elements.hpp"
#include "support/checks.hpp"

namespace featpress::archive {
namespace {

/// A block's first byte. Version 1 has only the first two flags.
enum Flag : std::uint8_t {
  kAllHaveNorm = 1,
  kHasNormBitmap = 2,
  kHasExponents = 4,
  kHasExactCells = 8,
  kHasSeekTable = 16,
  kAllFlags = 31,
};

/// A seek table takes at most this share of the codes, and this many bytes per value. The second
/// limit keeps its cost at a fixed rate under 1% in error.
constexpr double kMaxSeekTableShare = 0.007, kMaxSeekBytesPerValue = 1.0 / 550;

template <class T>
std::span<std::uint8_t> view_bytes(std::vector<T>& values) {
  return {reinterpret_cast<std::uint8_t*>(values.data()), values.size() * sizeof(T)};
}

/// Writes a matrix of `width` columns as a size and a lossless block without a model.
void put_matrix(ByteWriter& writer, ElementType type, std::size_t width, ByteSpan values) {
  const Bytes block = lossless::LosslessCodec(get_row_format(type, width)).encode(values);
  writer.put_varint(block.size());
  writer.put_array(block.data(), block.size());
}

void read_matrix(ByteReader& reader, ElementType type, std::size_t width,
                 std::span<std::uint8_t> values) {
  lossless::LosslessCodec(get_row_format(type, width))
      .decode(reader.take(reader.get_varint()), values);
}

/// Sums in the order that version 1 did, so that its archives keep their values to the last bit.
template <class Real>
Real compute_squared_norm(std::span<const Real> row) {
  constexpr std::size_t kLanes = 4, kGroup = 4 * kLanes;
  Real sums[kLanes] = {};
  std::size_t start = 0;
  for (; start + kGroup <= row.size(); start += kGroup) {
    for (std::size_t offset = kGroup; offset > 0; offset -= kLanes) {
      const Real* values = &row[start + offset - kLanes];
      for (std::size_t lane = 0; lane < kLanes; ++lane) sums[lane] += values[lane] * values[lane];
    }
  }
  for (; start < row.size(); ++start) sums[start % kLanes] += row[start] * row[start];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// Decoding shrinks rows towards their mean, and matchers take dot products as cosines.
template <class Real>
void restore_norm(const RowLayout& layout, std::span<Real> row) {
  if (layout.element_type <= ElementType::uint64) {
    for (Real& value : row) value = value > 0 ? value : 0;
  }
  const Real norm = std::sqrt(compute_squared_norm<Real>(row));
  if (norm <= static_cast<Real>(1e-20)) return;
  const Real factor = static_cast<Real>(layout.norm) / norm;
  for (Real& value : row) value *= factor;
}

}  // namespace

std::vector<std::int64_t> list_row_indices(std::size_t count) {
  std::vector<std::int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

lossless::RowFormat get_row_format(ElementType type, std::size_t n_features) {
  using lossless::ElementKind;
  if (type == ElementType::long_double) return {ElementKind::unsigned_integer, 8, 2 * n_features};
  ElementKind kind = ElementKind::bfloat16;
  if (type <= ElementType::float64) kind = ElementKind::ieee_float;
  if (type <= ElementType::int64) kind = ElementKind::signed_integer;
  if (type <= ElementType::uint64) kind = ElementKind::unsigned_integer;
  return {kind, get_element_size(type), n_features};
}

struct LossyCoder::SideInformation {
  std::vector<std::uint8_t> has_norm;
  std::vector<std::int16_t> exponents;
  Bytes column_values;
  std::vector<std::uint32_t> cell_indices;
  Bytes cell_values;
  ByteSpan seek_table;
};

LossyBlock LossyCoder::encode(ByteSpan rows, double step) const {
  const std::size_t width = layout_.n_features, row_count = rows.size() / layout_.row_size();
  const std::size_t element_size = get_element_size(layout_.element_type);
  ConditionedRows conditioned = conditioning_.apply(layout_, rows, step);
  const auto gather = [&](Bytes& values, std::size_t cell) {
    const ByteSpan element = rows.subspan(cell * element_size, element_size);
    values.insert(values.end(), element.begin(), element.end());
  };
  SideInformation side{
      conditioned.has_norm, conditioned.exponents, {}, conditioned.exact_cells, {}, {}};
  for (std::size_t i = 0; i < row_count; ++i) {
    for (const std::uint32_t column : conditioning_.exact_columns)
      gather(side.column_values, i * width + column);
  }
  for (const std::uint32_t cell : side.cell_indices) gather(side.cell_values, cell);

  const MatrixView<float> values{conditioned.values.data(), conditioned.values.size() / width,
                                 width};
  LossyBlock block =
      write_block(side, codec_.encode(MatrixView<const float>(values), {.step = step}), values);
  Buffer<std::uint8_t> restored(rows.size());
  restore_rows(side, list_row_indices(row_count), values.data, restored.data());
  measure_errors(rows, restored, conditioned, block);
  return block;
}

LossyBlock LossyCoder::erase_rows(ByteSpan block, std::span<const std::uint8_t> is_kept) const {
  const std::size_t width = layout_.n_features,
                    element_size = get_element_size(layout_.element_type);
  ByteReader reader(block, "block");
  SideInformation side = read_side_information(reader, is_kept.size());
  const std::size_t column_size = conditioning_.exact_columns.size() * element_size;
  const bool has_norms = std::ranges::count(side.has_norm, 1) > 0;
  std::vector<std::uint8_t> is_code_kept;
  for (std::size_t i = 0; i < is_kept.size(); ++i) {
    const bool is_coded = side.exponents[i] != kZeroRow;
    if (is_coded) is_code_kept.push_back(is_kept[i]);
    side.has_norm[i] = is_coded && (is_kept[i] ? side.has_norm[i] : has_norms);
    if (is_kept[i]) continue;
    if (is_coded) side.exponents[i] = 0;
    std::fill_n(side.column_values.data() + i * column_size, column_size, 0);
  }
  const std::vector<std::uint32_t> cell_indices = std::exchange(side.cell_indices, {});
  const Bytes cell_values = std::exchange(side.cell_values, {});
  for (std::size_t k = 0; k < cell_indices.size(); ++k) {
    if (!is_kept[cell_indices[k] / width]) continue;
    side.cell_indices.push_back(cell_indices[k]);
    std::copy_n(&cell_values[k * element_size], element_size, std::back_inserter(side.cell_values));
  }
  const Bytes blob =
      codec::BlockDecoder::erase_rows(codec_, reader.take(reader.remaining()), is_code_kept);
  Buffer<float> decoded(is_code_kept.size() * width);
  return write_block(side, blob, {decoded.data(), is_code_kept.size(), width});
}

LossyBlock LossyCoder::write_block(SideInformation& side, ByteSpan blob,
                                   MatrixView<float> decoded) const {
  const std::size_t width = layout_.n_features, row_count = side.exponents.size();
  const std::size_t coded_count = decoded.rows;
  // The flag of a zero row has no effect, so it need not force a bitmap.
  std::size_t norm_count = 0;
  bool has_exponents = false;
  for (std::size_t i = 0; i < row_count; ++i) {
    norm_count += side.has_norm[i];
    has_exponents |= side.exponents[i] != 0;
  }
  std::uint8_t flags = norm_count == coded_count ? kAllHaveNorm : kHasNormBitmap;
  if (norm_count == 0) flags = 0;
  if (has_exponents) flags |= kHasExponents;
  if (!side.cell_indices.empty()) flags |= kHasExactCells;

  ByteWriter writer;
  writer.put(flags);
  if (flags & kHasNormBitmap) {
    Bytes bitmap(ceil_div(row_count, 8));
    for (std::size_t i = 0; i < row_count; ++i)
      bitmap[i / 8] |= static_cast<std::uint8_t>(side.has_norm[i] << i % 8);
    writer.put_array(bitmap.data(), bitmap.size());
  }
  if (has_exponents) put_matrix(writer, ElementType::int16, 1, view_bytes(side.exponents));
  const std::size_t exact_start = writer.bytes.size();
  if (const std::size_t count = conditioning_.exact_columns.size())
    put_matrix(writer, layout_.element_type, count, side.column_values);
  if (flags & kHasExactCells) {
    std::vector<std::uint32_t> gaps(side.cell_indices.size());
    std::adjacent_difference(side.cell_indices.begin(), side.cell_indices.end(), gaps.begin());
    writer.put_varint(gaps.size());
    put_matrix(writer, ElementType::uint32, 1, view_bytes(gaps));
    put_matrix(writer, layout_.element_type, 1, side.cell_values);
  }
  LossyBlock block;
  block.exact_size = writer.bytes.size() - exact_start;
  block.exact_cell_count = side.cell_indices.size();

  std::vector<float*> outputs(coded_count);
  for (std::size_t i = 0; i < coded_count; ++i) outputs[i] = decoded.row(i);
  codec::SeekTableWriter seek_writer(static_cast<std::size_t>(
      std::min(kMaxSeekTableShare * static_cast<double>(blob.size()),
               kMaxSeekBytesPerValue * static_cast<double>(coded_count * width))));
  codec::BlockDecoder::decode(codec_, blob, outputs, {}, &seek_writer);
  if (const Bytes& table = seek_writer.bytes(); !table.empty()) {
    writer.bytes[0] |= kHasSeekTable;
    writer.put_varint(table.size());
    writer.put_array(table.data(), table.size());
  }
  block.side_size = writer.bytes.size() - block.exact_size;
  writer.put_array(blob.data(), blob.size());
  block.bytes = std::move(writer.bytes);
  return block;
}

void LossyCoder::measure_errors(ByteSpan rows, ByteSpan restored,
                                const ConditionedRows& conditioned, LossyBlock& block) const {
  const auto& kernels = kernels::active<kernels::ElementKernels>();
  const std::size_t width = layout_.n_features;
  const std::vector<double> zeros(width);
  std::vector<double> expected(width), actual(width);
  const auto compute_distance = [&](const std::vector<double>& other) {
    return kernels.compute_squared_distance(expected.data(), other.data(), width);
  };
  auto cell = conditioned.exact_cells.begin();
  for (std::size_t i = 0; i < conditioned.exponents.size(); ++i) {
    const auto first_cell = cell;
    while (cell != conditioned.exact_cells.end() && *cell / width == i) ++cell;
    const int exponent = conditioned.exponents[i];
    if (exponent == kZeroRow) {
      block.row_errors.push_back(0);
      continue;
    }
    kernels.load(layout_.element_type, &rows[i * layout_.row_size()], width, expected.data());
    kernels.load(layout_.element_type, &restored[i * layout_.row_size()], width, actual.data());
    const double scale = exponent ? compute_scale(exponent) : 1;
    for (std::size_t j = 0; exponent && j < width; ++j) {  // Keeps the squares in range.
      const bool is_equal = expected[j] == actual[j];
      expected[j] = std::clamp(expected[j] / scale, -1e300, 1e300);
      actual[j] = is_equal ? expected[j] : actual[j] / scale;
    }
    const double squared_error = compute_distance(actual);
    double energy = compute_distance(zeros);
    block.row_errors.push_back(squared_error > 0 ? std::sqrt(squared_error / energy) : 0);
    if (first_cell != cell || !conditioning_.exact_columns.empty()) {
      for (const std::uint32_t index : std::span(first_cell, cell)) expected[index % width] = 0;
      for (const std::uint32_t column : conditioning_.exact_columns) expected[column] = 0;
      energy = compute_distance(zeros);
    }
    block.squared_error += squared_error * scale * scale;
    block.energy += energy * scale * scale;
  }
}

LossyCoder::SideInformation LossyCoder::read_side_information(ByteReader& reader,
                                                              std::size_t row_count) const {
  const std::size_t element_size = get_element_size(layout_.element_type);
  const auto flags = reader.get<std::uint8_t>();
  const int norm_mode = flags & (kAllHaveNorm | kHasNormBitmap);
  require_format(flags <= kAllFlags && norm_mode <= (layout_.norm > 0 ? kHasNormBitmap : 0),
                 "its flags are ", flags);
  SideInformation side;
  side.has_norm.assign(row_count, norm_mode == kAllHaveNorm);
  if (norm_mode == kHasNormBitmap) {
    const ByteSpan bitmap = reader.take(ceil_div(row_count, 8));
    for (std::size_t i = 0; i < row_count; ++i) side.has_norm[i] = bitmap[i / 8] >> i % 8 & 1;
  }
  side.exponents.resize(row_count);
  if (flags & kHasExponents) read_matrix(reader, ElementType::int16, 1, view_bytes(side.exponents));
  if (const std::size_t count = conditioning_.exact_columns.size()) {
    side.column_values.resize(row_count * count * element_size);
    read_matrix(reader, layout_.element_type, count, side.column_values);
  }
  if (flags & kHasExactCells) {
    const std::uint64_t count = reader.get_varint(), cell_count = row_count * layout_.n_features;
    require_format(count > 0 && count <= cell_count, "it claims ", count, " exact cells");
    auto& indices = side.cell_indices;
    indices.resize(count);
    read_matrix(reader, ElementType::uint32, 1, view_bytes(indices));
    std::partial_sum(indices.begin(), indices.end(), indices.begin());
    require_format(std::ranges::is_sorted(indices) && indices.back() < cell_count,
                   "its exact cells do not ascend within the block");
    side.cell_values.resize(count * element_size);
    read_matrix(reader, layout_.element_type, 1, side.cell_values);
  }
  if (flags & kHasSeekTable) side.seek_table = reader.take(reader.get_varint());
  return side;
}

void LossyCoder::decode(ByteSpan block, std::size_t row_count,
                        std::span<const std::int64_t> row_indices, std::uint8_t* out) const {
  ByteReader reader(block, "block");
  const SideInformation side = read_side_information(reader, row_count);
  const ByteSpan blob = reader.take(reader.remaining());

  Buffer<float> decoded(row_indices.size() * layout_.n_features);
  std::vector<float*> outputs;
  float* next = decoded.data();
  auto requested = row_indices.begin();
  for (std::size_t i = 0; i < row_count; ++i) {
    const bool is_requested = requested != row_indices.end() && std::cmp_equal(*requested, i);
    requested += is_requested;
    if (side.exponents[i] == kZeroRow) continue;
    outputs.push_back(is_requested ? std::exchange(next, next + layout_.n_features) : nullptr);
  }
  codec::BlockDecoder::decode(codec_, blob, outputs, side.seek_table, nullptr);
  restore_rows(side, row_indices, decoded.data(), out);
}

void LossyCoder::restore_rows(const SideInformation& side,
                              std::span<const std::int64_t> row_indices, float* decoded,
                              std::uint8_t* out) const {
  const auto& kernels = kernels::active<kernels::ElementKernels>();
  const std::size_t width = layout_.n_features;
  const std::size_t element_size = get_element_size(layout_.element_type);
  const auto& columns = conditioning_.exact_columns;
  std::vector<double> wide(width);
  for (const std::int64_t index : row_indices) {
    const auto row = static_cast<std::size_t>(index);
    if (const int exponent = side.exponents[row]; exponent == kZeroRow) {
      std::memset(out, 0, layout_.row_size());
    } else {
      const std::span values(std::exchange(decoded, decoded + width), width);
      for (const std::uint32_t column : columns) values[column] = 0;
      if (exponent == 0 && !conditioning_.has_offsets) {
        if (side.has_norm[row]) restore_norm(layout_, values);
        kernels.store_floats(layout_.element_type, values.data(), width, out);
      } else {
        const double scale = compute_scale(exponent), weight = conditioning_.has_offsets ? 1 : 0;
        for (std::size_t j = 0; j < width; ++j)
          wide[j] = (values[j] + weight * conditioning_.centers[j]) * scale;
        if (side.has_norm[row]) restore_norm(layout_, std::span(wide));
        kernels.store_doubles(layout_.element_type, wide.data(), width, out);
      }
    }
    for (std::size_t k = 0; k < columns.size(); ++k) {
      std::memcpy(out + columns[k] * element_size,
                  &side.column_values[(row * columns.size() + k) * element_size], element_size);
    }
    const auto& cells = side.cell_indices;
    for (auto k =
             static_cast<std::size_t>(std::ranges::lower_bound(cells, row * width) - cells.begin());
         k < cells.size() && cells[k] / width == row; ++k) {
      std::memcpy(out + cells[k] % width * element_size, &side.cell_values[k * element_size],
                  element_size);
    }
    out += layout_.row_size();
  }
}

}  // namespace featpress::archive
