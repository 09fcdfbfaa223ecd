// The order of an archive's rows. Blocks are never recoded, so after an update the rows are a
// sequence of ranges of the stored rows, which are numbered through all blocks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "archive/directory.hpp"

namespace featpress::archive {

struct RowRange {
  std::uint64_t first = 0, count = 0;
};

/// Consecutive rows of one block.
struct BlockRange {
  std::size_t block, first, count;
  std::uint64_t position;  ///< The number of requested rows that precede it.
};

class RowMap {
 public:
  /// `stored` is the archive's row map chunk, or empty if it has none.
  RowMap(std::span<const Chunk> blocks, ByteSpan stored);

  /// The chunk that puts the first `stored_row_count` stored rows in the order of `ranges`.
  static Bytes encode(std::uint64_t stored_row_count, std::span<const RowRange> ranges);

  std::uint64_t row_count() const { return row_starts_.back(); }

  /// Where the rows of `ranges` are stored, in their order. Throws std::out_of_range.
  std::vector<BlockRange> locate(std::span<const RowRange> ranges) const;

 private:
  void add_range(RowRange range);

  std::vector<std::uint64_t> block_starts_{0};  ///< Stored row indices, and the total.
  std::vector<std::uint64_t> stored_starts_;    ///< Of each range.
  std::vector<std::uint64_t> row_starts_{0};    ///< Of each range, and the total.
};

/// Merges consecutive `row_indices` into ranges. Negative indices become out of range.
std::vector<RowRange> group_into_ranges(std::span<const std::int64_t> row_indices);

}  // namespace featpress::archive
