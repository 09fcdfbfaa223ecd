#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "archive/directory.hpp"

namespace featpress::archive {

/// Appends chunks to an archive. They stay invisible to readers until commit(), which is atomic.
/// The caller excludes other writers.
class ContainerWriter {
 public:
  /// Opens an empty file, or an archive of the current version, whose uncommitted tail is removed.
  explicit ContainerWriter(const std::filesystem::path& path);

  /// The file's size, with the directory entries that commit() will add.
  std::uint64_t get_size() const { return end_ + pending_.size() * sizeof(Chunk); }

  /// Writes `bytes` as the next chunk of `entry.section`, and fills in its size, CRC and offset.
  void add(Chunk entry, ByteSpan bytes);

  /// Makes the added chunks visible and durable, with a new `layout` and `manifest`.
  void commit(const RowLayout& layout, std::string_view manifest);

  /// Removes everything added since the last commit.
  void roll_back();

 private:
  void write_slot(std::size_t offset, CommitPointer pointer) const;

  File file_;
  CommitPointer last_commit_;
  std::size_t committed_chunk_count_ = 0;
  std::uint64_t end_ = kHeaderSize;
  std::vector<Chunk> pending_;
};

}  // namespace featpress::archive
