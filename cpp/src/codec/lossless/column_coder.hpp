#pragma once

#include <cstdint>
#include <vector>

#include "codec/lossless/elements.hpp"
#include "codec/lossless/row_format.hpp"
#include "support/bytes.hpp"

namespace featpress::lossless {

/// The general coder. Each group of similar columns becomes one element stream per block, either of
/// its values or of their differences from an earlier element.
class ColumnCoder {
 public:
  /// With the default groups: one per column for narrow rows, otherwise a single group.
  explicit ColumnCoder(RowFormat format);

  /// Groups the columns of `sample` if that repays storing the groups, for `total_row_count` rows
  /// in blocks of `block_row_count`.
  static ColumnCoder fit(RowFormat format, Bytes sample, std::uint64_t total_row_count,
                         std::size_t block_row_count);
  static ColumnCoder read(RowFormat format, ByteReader& reader);
  /// Writes nothing for the default groups.
  void write(ByteWriter& writer) const;

  RowFormat get_format() const { return format_; }
  /// A coder with the same groups, for unsigned integers of the same size.
  ColumnCoder copy_for_unsigned() const;

  void encode(Bytes rows, ByteWriter& writer) const;
  void decode(ByteReader& reader, MutableBytes rows) const;

 private:
  ColumnCoder(RowFormat format, std::vector<std::uint8_t> group_ids);
  void assign_groups(Bytes group_ids);

  RowFormat format_;
  std::vector<std::uint8_t> stored_group_ids_;  ///< One per column, or empty for the default.
  /// The columns of each group, ascending. An empty list stands for all columns.
  std::vector<std::vector<std::uint32_t>> groups_;
};

}  // namespace featpress::lossless
