#include "codec/lossless/column_coder.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "base/buffer.hpp"
#include "codec/lossless/byte_stream.hpp"
#include "codec/lossless/element_stream.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

constexpr std::size_t kMaxNarrowColumns = 8;
constexpr std::size_t kMaxGroupCount = 256;

/// Maps elements to the codes that go into an element stream, and back.
template <class T>
class ElementMapping {
 public:
  /// `distance` is the number of elements back to the one subtracted, or zero for none.
  ElementMapping(ElementKind kind, std::size_t distance)
      : uses_zigzag_(distance > 0 || kind == ElementKind::signed_integer),
        moves_sign_(kind == ElementKind::bfloat16 ||
                    (kind == ElementKind::ieee_float && sizeof(T) == 4)) {}

  void apply(std::span<T> values) const {
    if (uses_zigzag_) {
      for (T& value : values) value = encode_zigzag(value);
    } else if (moves_sign_) {
      // An 8-bit exponent gets a byte plane to itself: seeeeeee emmmmmmm -> eeeeeeee smmmmmmm.
      for (T& value : values) {
        value = static_cast<T>((value << 1 & kTopByte) | (value >> 8 & kMovedSign) |
                               (value & (kMovedSign - 1)));
      }
    }
  }

  void invert(std::span<T> codes) const {
    if (uses_zigzag_) {
      for (T& code : codes) code = decode_zigzag(code);
    } else if (moves_sign_) {
      for (T& code : codes) {
        code = static_cast<T>((code & kTopByte) >> 1 | (code & kMovedSign) << 8 |
                              (code & (kMovedSign - 1)));
      }
    }
  }

 private:
  static constexpr T kTopByte = static_cast<T>(T{255} << (8 * sizeof(T) - 8));
  static constexpr T kMovedSign = static_cast<T>(T{1} << (8 * sizeof(T) - 1) >> 8);

  bool uses_zigzag_, moves_sign_;
};

/// The elements of some columns of a block, in row-major order.
template <class T>
class GroupView {
 public:
  GroupView(RowFormat format, Bytes rows, std::span<const std::uint32_t> columns)
      : format_(format), rows_(rows), columns_(columns) {}

  std::size_t size() const {
    return columns_.empty() ? rows_.size() / sizeof(T)
                            : rows_.size() / format_.row_size() * columns_.size();
  }

  /// Calls visit(i, index) for the group's element i, which is element `index` of the block.
  template <class Visit>
  void for_each_index(const Visit& visit) const {
    const std::size_t element_count = rows_.size() / sizeof(T);
    if (columns_.empty()) {
      for (std::size_t i = 0; i < element_count; ++i) visit(i, i);
      return;
    }
    for (std::size_t i = 0, first = 0; first < element_count; first += format_.n_features) {
      for (const std::uint32_t column : columns_) visit(i++, first + column);
    }
  }

  Buffer<T> compute_codes(std::size_t distance) const {
    Buffer<T> codes(size());
    if (distance == 0 && columns_.empty()) {
      std::memcpy(codes.data(), rows_.data(), rows_.size());
    } else {
      for_each_index(
          [&](std::size_t i, std::size_t index) { codes[i] = get_residual(index, distance); });
    }
    ElementMapping<T>(format_.kind, distance).apply(codes);
    return codes;
  }

  /// Returns the distance whose codes have the lowest plane entropies, on a sample.
  std::size_t choose_distance() const {
    const std::size_t count = size();
    std::vector<std::size_t> indices(std::min<std::size_t>(count, 512));
    for (std::size_t draw = 0; draw < indices.size(); ++draw) {
      const std::size_t i = indices.size() == count ? draw : get_sample_index(draw, count);
      indices[draw] = columns_.empty() ? i
                                       : i / columns_.size() * format_.n_features +
                                             columns_[i % columns_.size()];
    }
    // Differences decode more slowly, and must also beat the noise of the estimate.
    double best_bits = 0.97 * estimate_bits(indices, 0) - 64;
    std::size_t best_distance = 0;
    const auto try_distance = [&](std::size_t distance) {
      const double bits = estimate_bits(indices, distance);
      if (bits >= best_bits) return;
      best_bits = bits;
      best_distance = distance;
    };
    try_distance(format_.n_features);
    // A single column may copy or negate another, as in an affine keypoint.
    const std::size_t left_count = columns_.size() == 1 ? kMaxNarrowColumns : 1;
    for (std::size_t distance = 1; distance <= left_count && distance < format_.n_features;
         ++distance) {
      try_distance(distance);
    }
    return best_distance;
  }

 private:
  T get_residual(std::size_t index, std::size_t distance) const {
    const T value = load_element<T>(rows_.data(), index);
    if (distance == 0 || index < distance) return value;
    return static_cast<T>(value - load_element<T>(rows_.data(), index - distance));
  }

  double estimate_bits(std::span<const std::size_t> indices, std::size_t distance) const {
    Buffer<T> codes(indices.size());
    for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = get_residual(indices[i], distance);
    ElementMapping<T>(format_.kind, distance).apply(codes);
    double bits = 0;
    for (std::size_t k = 0; k < sizeof(T); ++k) {
      ByteHistogram histogram{};
      for (const T code : codes) ++histogram[static_cast<std::uint8_t>(code >> (8 * k))];
      bits += compute_entropy_bits(histogram);
    }
    return bits;
  }

  RowFormat format_;
  Bytes rows_;
  std::span<const std::uint32_t> columns_;
};

/// Turns residuals into values, given each column's distance or a single one for all.
template <class T>
void add_earlier_elements(std::span<const std::size_t> distances, MutableBytes rows) {
  std::uint8_t* data = rows.data();
  for (std::size_t first = 0; first < rows.size() / sizeof(T); first += distances.size()) {
    for (std::size_t index = first; const std::size_t distance : distances) {
      if (distance > 0 && index >= distance) {
        const T earlier = load_element<T>(data, index - distance);
        store_element(data, index, static_cast<T>(load_element<T>(data, index) + earlier));
      }
      ++index;
    }
  }
}

/// A key that is equal for columns of similar sparsity, sign and magnitude. A higher `resolution`
/// tells more columns apart.
template <class T>
std::array<long, 3> compute_column_signature(RowFormat format, Bytes rows, std::size_t column,
                                             double resolution) {
  constexpr int kBitCount = 8 * sizeof(T);
  const int exponent_bits = format.kind == ElementKind::bfloat16 || sizeof(T) == 4 ? 8
                            : sizeof(T) == 2                                       ? 5
                                                                                   : 11;
  const std::size_t row_count = rows.size() / format.row_size();
  double nonzero_count = 0, negative_count = 0, magnitude_sum = 0;
  for (std::size_t row = 0; row < row_count; ++row) {
    const T value = load_element<T>(rows.data(), row * format.n_features + column);
    if (value == 0) continue;
    ++nonzero_count;
    negative_count += static_cast<double>(value >> (kBitCount - 1));
    if (format.kind >= ElementKind::ieee_float) {
      magnitude_sum +=
          static_cast<int>(static_cast<T>(value << 1) >> std::max(kBitCount - exponent_bits, 0));
    } else {
      const bool is_signed = format.kind == ElementKind::signed_integer;
      magnitude_sum += static_cast<int>(std::bit_width(is_signed ? encode_zigzag(value) : value));
    }
  }
  const double divisor = std::max(nonzero_count, 1.0);
  return {std::lround(2 * nonzero_count / static_cast<double>(row_count)),
          std::lround(resolution * (2 * negative_count / divisor - 1)),
          std::lround(resolution * magnitude_sum / divisor)};
}

std::vector<std::uint8_t> group_by_signature(RowFormat format, Bytes rows, double resolution) {
  std::map<std::array<long, 3>, std::uint8_t> known_ids;
  std::vector<std::uint8_t> group_ids(format.n_features);
  for (std::size_t column = 0; column < format.n_features; ++column) {
    const auto signature = visit_element_type(format.element_size, [&]<class T>(T) {
      return compute_column_signature<T>(format, rows, column, resolution);
    });
    const auto next_id = static_cast<std::uint8_t>(std::min(known_ids.size(), kMaxGroupCount - 1));
    group_ids[column] = known_ids.try_emplace(signature, next_id).first->second;
  }
  return group_ids;
}

std::vector<std::uint8_t> group_by_column(std::size_t column_count) {
  std::vector<std::uint8_t> group_ids(column_count);
  std::iota(group_ids.begin(), group_ids.end(), 0);
  return group_ids;
}

}  // namespace

ColumnCoder::ColumnCoder(RowFormat format) : format_(format), groups_(1) {
  if (format.n_features <= kMaxNarrowColumns) assign_groups(group_by_column(format.n_features));
}

ColumnCoder::ColumnCoder(RowFormat format, std::vector<std::uint8_t> group_ids)
    : format_(format), stored_group_ids_(std::move(group_ids)) {
  assign_groups(stored_group_ids_);
}

void ColumnCoder::assign_groups(Bytes group_ids) {
  groups_.assign(kMaxGroupCount, {});
  for (std::uint32_t column = 0; column < group_ids.size(); ++column) {
    groups_[group_ids[column]].push_back(column);
  }
  std::erase_if(groups_, [](const auto& columns) { return columns.empty(); });
  if (groups_.size() == 1) groups_[0] = {};
}

ColumnCoder ColumnCoder::fit(RowFormat format, Bytes sample, std::uint64_t total_row_count,
                             std::size_t block_row_count) {
  ColumnCoder best(format);
  const std::size_t block_size = block_row_count * format.row_size();
  if (sample.empty() || format.n_features == 1 || format.n_features > kMaxModelColumns) return best;
  const Bytes trial_rows = sample.first(std::min(sample.size(), 4 * block_size));
  const double weight = static_cast<double>(total_row_count) *
                        static_cast<double>(format.row_size()) /
                        static_cast<double>(trial_rows.size());
  const auto measure_size = [&](const ColumnCoder& coder) {
    ByteWriter blocks, model;
    for (Bytes rest = trial_rows; !rest.empty();) {
      const Bytes block = rest.first(std::min(block_size, rest.size()));
      coder.encode(block, blocks);
      rest = rest.subspan(block.size());
    }
    coder.write(model);
    return weight * static_cast<double>(blocks.bytes.size()) +
           static_cast<double>(model.bytes.size());
  };
  const Bytes signature_rows = sample.first(std::min(sample.size(), 16 * block_size));
  std::vector<std::vector<std::uint8_t>> candidates;
  candidates.emplace_back(format.n_features, 0);
  for (const double resolution : {0.25, 1.0}) {
    candidates.push_back(group_by_signature(format, signature_rows, resolution));
  }
  if (format.n_features <= kMaxGroupCount) candidates.push_back(group_by_column(format.n_features));
  double best_size = measure_size(best);
  for (auto& group_ids : candidates) {
    ColumnCoder coder(format, std::move(group_ids));
    if (coder.groups_ == best.groups_) continue;
    // More groups are slower to code, so they must save 1%.
    const double size = measure_size(coder);
    if (size >= 0.99 * best_size) continue;
    best_size = size;
    best = std::move(coder);
  }
  return best;
}

ColumnCoder ColumnCoder::read(RowFormat format, ByteReader& reader) {
  require_format(format.n_features <= kMaxModelColumns, kCorruptData,
                 "column groups are stored for ", format.n_features, " columns");
  std::vector<std::uint8_t> group_ids(format.n_features);
  decode_bytes(reader, group_ids);
  return {format, std::move(group_ids)};
}

void ColumnCoder::write(ByteWriter& writer) const { encode_bytes(stored_group_ids_, writer); }

ColumnCoder ColumnCoder::copy_for_unsigned() const {
  ColumnCoder copy = *this;
  copy.format_.kind = ElementKind::unsigned_integer;
  return copy;
}

void ColumnCoder::encode(Bytes rows, ByteWriter& writer) const {
  if (rows.empty()) return;
  visit_element_type(format_.element_size, [&]<class T>(T) {
    for (const auto& columns : groups_) {
      const GroupView<T> group(format_, rows, columns);
      const std::size_t distance = group.choose_distance();
      writer.put_varint(distance);
      encode_elements<T>(group.compute_codes(distance), writer);
    }
  });
}

void ColumnCoder::decode(ByteReader& reader, MutableBytes rows) const {
  if (rows.empty()) return;
  visit_element_type(format_.element_size, [&]<class T>(T) {
    std::vector<std::size_t> distances(groups_.size() == 1 ? 1 : format_.n_features);
    for (const auto& columns : groups_) {
      const GroupView<T> group(format_, rows, columns);
      const std::size_t distance = reader.get_varint();
      Buffer<T> values(group.size());
      decode_elements<T>(reader, values);
      ElementMapping<T>(format_.kind, distance).invert(values);
      group.for_each_index(
          [from = values.data(), to = rows.data()](std::size_t i, std::size_t index) {
            store_element(to, index, from[i]);
          });
      if (columns.empty()) distances[0] = distance;
      for (const std::uint32_t column : columns) distances[column] = distance;
    }
    if (std::ranges::max(distances) > 0) add_earlier_elements<T>(distances, rows);
  });
}

}  // namespace featpress::lossless
