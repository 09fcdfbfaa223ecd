// Snapshots of a segment's rANS decoder at the start of every k-th lane group, from which it can
// resume without decoding the groups before. docs/formats/archive.md defines the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "featpress/descriptor_codec.hpp"
#include "kernels/rans.hpp"
#include "support/bytes.hpp"

namespace featpress::codec {

class SeekTableWriter {
 public:
  /// The table will take at most about `max_size` bytes, and none if not even one point fits.
  explicit SeekTableWriter(std::size_t max_size) : max_size_(max_size) {}

  /// Call it for every group in turn, before `coder` decodes it.
  void add_group(std::size_t group, std::size_t group_count, const kernels::RansCoder& coder);

  const std::vector<std::uint8_t>& bytes() const { return writer_.bytes; }

 private:
  std::size_t max_size_, interval_ = 0;
  ByteWriter writer_;
};

class SeekTableReader {
 public:
  explicit SeekTableReader(std::span<const std::uint8_t> bytes);

  /// Moves `coder`, which is at the start of group `current`, to the last point up to group
  /// `target` if that is ahead. Returns the group that it is then at. Targets must ascend.
  std::size_t seek(std::size_t current, std::size_t target, kernels::RansCoder& coder);

 private:
  ByteReader reader_;
  std::size_t interval_, point_count_ = 0;
};

/// Decodes blobs that have one segment, and whose checksum the caller's own makes redundant.
class BlockDecoder {
 public:
  /// `out` has a pointer or null for each row of the blob. The others are as for decode_segment().
  static void decode(const DescriptorCodec& codec, std::span<const std::uint8_t> bytes,
                     std::span<float* const> out, std::span<const std::uint8_t> seek_table,
                     SeekTableWriter* seek_writer);

  /// A blob without the codes of the rows whose `is_kept` is 0: all of them get the same constant
  /// code. The other rows keep their positions, and decode to the same values.
  static std::vector<std::uint8_t> erase_rows(const DescriptorCodec& codec,
                                              std::span<const std::uint8_t> bytes,
                                              std::span<const std::uint8_t> is_kept);
};

}  // namespace featpress::codec
