#include "query/keypoint_coder.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "query/bit_stream.hpp"
#include "support/checks.hpp"

namespace featpress::codec {
namespace {

/// Sizes come in quarter octaves, and angles in 32nds of a turn.
constexpr int kSizesPerOctave = 4, kSizeRiceBits = 2, kAngleBits = 5;
constexpr double kMaxCells = 1 << 16;

/// A cell's side is 2^(exponent / 2) pixels, less 1% so that rounding stays within the precision.
double get_cell_size(int exponent) { return 0.99 * std::exp2(exponent / 2.0); }
constexpr int kDefaultExponent = 3;

}  // namespace

Extent::Extent(MatrixView<const float> keypoints, std::size_t axis) {
  for (std::size_t row = 0; row < keypoints.rows; ++row) {
    lowest = row ? std::min(lowest, keypoints(row, axis)) : keypoints(row, axis);
    highest = row ? std::max(highest, keypoints(row, axis)) : lowest;
  }
}

KeypointCoder::KeypointCoder(MatrixView<const float> keypoints, const PackOptions& options)
    : keypoints_(keypoints), options_(options) {
  require(options.precision >= 1e-3 && options.precision <= 1e3,
          "precision must be from 0.001 to 1000 pixels, got ", options.precision);
  // A cell's corners are √½ of its side from its middle.
  cell_exponent_ = static_cast<int>(std::floor(2 * std::log2(options.precision))) + 1;
  const std::size_t min_columns = options.angles ? kAngle + 1 : options.sizes ? kSize + 1 : 2;
  require(keypoints.cols >= min_columns && keypoints.cols <= kAngle + 1, "keypoints must have ",
          min_columns, " to 5 columns (x, y, size, response, angle), got ", keypoints.cols);
  require_finite("keypoints", keypoints);
  // Beyond this, float32 could not hold a position to its precision.
  const double limit = kMaxCells * get_cell_size(cell_exponent_);
  for (std::size_t row = 0; row < keypoints.rows; ++row) {
    require(std::abs(keypoints(row, 0)) < limit && std::abs(keypoints(row, 1)) < limit, "keypoint ",
            row, " lies more than ", limit, " pixels from the origin, too far for a precision of ",
            options.precision);
    require(!options.sizes || keypoints(row, kSize) > 0, "keypoint ", row,
            " has no positive size to send");
  }
}

std::int64_t KeypointCoder::get_cell(std::size_t row, std::size_t axis) const {
  return static_cast<std::int64_t>(
      std::floor(keypoints_(row, axis) / get_cell_size(cell_exponent_)));
}

double KeypointCoder::estimate_bits(double count) const {
  double cells = 1;
  for (const Extent extent : {Extent(keypoints_, 0), Extent(keypoints_, 1)}) {
    cells *= 1 + (extent.highest - extent.lowest) / get_cell_size(cell_exponent_);
  }
  return std::log2(1 + cells / std::max(count, 1.0)) + 1.2 + options_.sizes * (kSizeRiceBits + 2) +
         options_.angles * kAngleBits;
}

void KeypointCoder::write(std::span<std::int64_t> rows, ByteWriter& writer) const {
  struct Position {
    std::int64_t y, x, row;
    auto operator<=>(const Position&) const = default;
  };
  std::vector<Position> positions;
  for (const std::int64_t row : rows)
    positions.push_back({get_cell(row, 1), get_cell(row, 0), row});
  std::ranges::sort(positions);
  const auto [leftmost, rightmost] = std::ranges::minmax(positions, {}, &Position::x);
  const std::int64_t left = leftmost.x, top = positions[0].y, width = rightmost.x - left + 1;
  std::vector<std::uint64_t> gaps;
  gaps.reserve(positions.size());
  for (const Position& position : positions)
    gaps.push_back(static_cast<std::uint64_t>((position.y - top) * width + position.x - left));
  std::adjacent_difference(gaps.begin(), gaps.end(), gaps.begin());
  const auto count_bits = [&](int bits) {
    std::uint64_t sum = 0;
    for (const std::uint64_t gap : gaps) sum += (gap >> bits) + static_cast<std::uint64_t>(bits);
    return sum;
  };
  int rice_bits = 0;
  while (count_bits(rice_bits + 1) < count_bits(rice_bits)) ++rice_bits;

  BitWriter bits(writer);
  bits.put_signed(cell_exponent_ - kDefaultExponent);
  bits.put_signed(left);
  bits.put_signed(top);
  bits.put_gamma(static_cast<std::uint64_t>(width - 1));
  bits.put(static_cast<std::uint64_t>(rice_bits), 6);
  for (const std::uint64_t gap : gaps) bits.put_rice(gap, rice_bits);
  std::ranges::transform(positions, rows.begin(), &Position::row);
  if (options_.sizes) {
    std::vector<std::int64_t> sizes;
    for (const std::int64_t row : rows)
      sizes.push_back(std::lround(kSizesPerOctave * std::log2(keypoints_(row, kSize))));
    const std::int64_t smallest = std::ranges::min(sizes);
    bits.put_signed(smallest);
    for (const std::int64_t size : sizes)
      bits.put_rice(static_cast<std::uint64_t>(size - smallest), kSizeRiceBits);
  }
  if (options_.angles) {
    for (const std::int64_t row : rows) {
      bits.put(static_cast<std::uint64_t>(
                   std::lround(std::fmod(keypoints_(row, kAngle), 360) / 360 * (1 << kAngleBits))),
               kAngleBits);
    }
  }
}

void read_keypoints(ByteReader& reader, std::size_t count, bool sizes, bool angles, Query& query) {
  BitReader bits(reader);
  const std::int64_t exponent = bits.get_signed() + kDefaultExponent;
  require_format(std::abs(exponent) <= 32, "the packet is corrupt: its precision is out of range");
  const double side = get_cell_size(static_cast<int>(exponent));
  const auto left = static_cast<double>(bits.get_signed());
  const auto top = static_cast<double>(bits.get_signed());
  const std::uint64_t width = bits.get_gamma() + 1;
  const auto rice_bits = static_cast<int>(bits.get(6));
  for (std::uint64_t i = 0, cell = 0; i < count; ++i) {
    cell += bits.get_rice(rice_bits);
    const std::uint64_t column = cell % width, row = cell / width;
    query.xy.push_back(static_cast<float>((left + static_cast<double>(column) + 0.5) * side));
    query.xy.push_back(static_cast<float>((top + static_cast<double>(row) + 0.5) * side));
  }
  const auto smallest = static_cast<float>(sizes ? bits.get_signed() : 0);
  for (std::size_t i = 0; sizes && i < count; ++i) {
    query.sizes.push_back(
        std::exp2((smallest + static_cast<float>(bits.get_rice(kSizeRiceBits))) / kSizesPerOctave));
  }
  for (std::size_t i = 0; angles && i < count; ++i) {
    query.angles.push_back(static_cast<float>(bits.get(kAngleBits)) * 360 / (1 << kAngleBits));
  }
}

}  // namespace featpress::codec
