#include "archive/row_map.hpp"

#include <algorithm>
#include <stdexcept>

#include "support/checks.hpp"

namespace featpress::archive {
namespace {

constexpr std::uint64_t kMaxRowCount = std::uint64_t{1} << 56;

/// The index of the last of the ascending `starts` that is at most `value`.
std::size_t find_interval(const std::vector<std::uint64_t>& starts, std::uint64_t value) {
  return static_cast<std::size_t>(std::ranges::upper_bound(starts, value) - starts.begin()) - 1;
}

}  // namespace

RowMap::RowMap(std::span<const Chunk> blocks, ByteSpan stored) {
  for (const Chunk& block : blocks) block_starts_.push_back(block_starts_.back() + block.row_count);
  ByteReader reader(stored, "row map");
  const std::uint64_t mapped_count = stored.empty() ? 0 : reader.get_varint();
  require_format(mapped_count <= block_starts_.back(), "the row map is for ", mapped_count,
                 " stored rows, but the blocks have ", block_starts_.back());
  for (std::uint64_t end = 0; reader.remaining();) {
    const std::uint64_t folded = reader.get_varint();
    const RowRange range{end + (folded >> 1 ^ -(folded & 1)), reader.get_varint()};
    require_format(range.first <= mapped_count && range.count <= mapped_count - range.first &&
                       row_count() < kMaxRowCount,
                   "the row map has a range outside the stored rows");
    add_range(range);
    end = range.first + range.count;
  }
  add_range({mapped_count, block_starts_.back() - mapped_count});
}

void RowMap::add_range(RowRange range) {
  if (range.count == 0) return;
  stored_starts_.push_back(range.first);
  row_starts_.push_back(row_count() + range.count);
}

Bytes RowMap::encode(std::uint64_t stored_row_count, std::span<const RowRange> ranges) {
  ByteWriter writer;
  writer.put_varint(stored_row_count);
  std::uint64_t end = 0;
  for (const auto [first, count] : ranges) {
    writer.put_varint(first >= end ? 2 * (first - end) : 2 * (end - first) - 1);
    writer.put_varint(count);
    end = first + count;
  }
  return std::move(writer.bytes);
}

std::vector<BlockRange> RowMap::locate(std::span<const RowRange> ranges) const {
  std::vector<BlockRange> located;
  std::uint64_t position = 0;
  for (const auto [first, count] : ranges) {
    if (first > row_count() || count > row_count() - first) {
      fail<std::out_of_range>(count, " rows from index ", static_cast<std::int64_t>(first),
                              " are out of range for ", row_count(), " rows");
    }
    for (std::uint64_t row = first; row < first + count;) {
      const std::size_t range = find_interval(row_starts_, row);
      const std::uint64_t stored_row = stored_starts_[range] + (row - row_starts_[range]);
      const std::size_t block = find_interval(block_starts_, stored_row);
      const std::uint64_t length = std::min({first + count - row, row_starts_[range + 1] - row,
                                             block_starts_[block + 1] - stored_row});
      located.push_back({block, stored_row - block_starts_[block], length, position});
      row += length;
      position += length;
    }
  }
  return located;
}

std::vector<RowRange> group_into_ranges(std::span<const std::int64_t> row_indices) {
  std::vector<RowRange> ranges;
  for (const std::int64_t index : row_indices) {
    const auto row = static_cast<std::uint64_t>(index);
    if (ranges.empty() || ranges.back().first + ranges.back().count != row)
      ranges.push_back({row, 0});
    ++ranges.back().count;
  }
  return ranges;
}

}  // namespace featpress::archive
