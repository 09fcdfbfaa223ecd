// The container: checksummed chunks, and the directory that finds them. docs/formats/archive.md
// defines the bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "archive/file.hpp"
#include "featpress/element_type.hpp"
#include "support/bytes.hpp"

namespace featpress::archive {

inline constexpr std::string_view kMagic =
    "\x89"
    "FPZ\r\n\x1a\n";
inline constexpr std::uint32_t kVersion = 2;
inline constexpr std::size_t kMaxChunkSize = std::size_t{1} << 29;
inline constexpr std::size_t kMaxChunkCount = std::size_t{1} << 24;
inline constexpr std::size_t kMaxManifestSize = std::size_t{1} << 20;
/// The decoded size of a block of more than one row is at most this many bytes.
inline constexpr std::size_t kMaxBlockSize = std::size_t{1} << 26;

/// What a chunk holds. Sections from kFirstStream to 63 are the streams of the exact content.
enum Section : std::uint8_t {
  kModels = 0,
  kBlocks = 1,
  kFirstStream = 2,
  kImageTable = 64,
  kRowMap = 65,
  kBlockStatistics = 66,
  kDigests = 67,
};

enum class BlockCodec : std::uint8_t { lossy = 0, lossless = 1 };

/// A directory entry, as it is stored. `codec`, `model` and `row_count` are 0 except for blocks.
struct Chunk {
  std::uint8_t section = 0;
  BlockCodec codec = BlockCodec::lossy;
  std::uint16_t model = 0;  ///< An index into the section kModels.
  std::uint32_t row_count = 0;
  std::uint32_t size = 0;
  std::uint32_t crc = 0;
  std::uint64_t offset = 0;
};
static_assert(sizeof(Chunk) == 24);

/// The type and width of an archive's rows.
struct RowLayout {
  ElementType element_type = ElementType::float32;
  std::size_t n_features = 0;
  double norm = 0;  ///< The length that flagged rows of lossy blocks are restored to, or 0.

  std::size_t row_size() const { return get_element_size(element_type) * n_features; }
};

/// The location of a commit record, as it is stored. A size of 0 means none.
struct CommitPointer {
  std::uint64_t offset = 0;
  std::uint32_t size = 0;
  std::uint32_t crc = 0;
};
static_assert(sizeof(CommitPointer) == 16);

/// The header ends with two slots, each a CommitPointer and its CRC-32.
inline constexpr std::size_t kSlotSize = sizeof(CommitPointer) + 4;
inline constexpr std::size_t kPrimarySlotOffset = kMagic.size() + 4;
inline constexpr std::size_t kBackupSlotOffset = kPrimarySlotOffset + kSlotSize;
inline constexpr std::size_t kHeaderSize = kBackupSlotOffset + kSlotSize;

/// The committed state of an archive.
struct Directory {
  std::uint32_t version = kVersion;
  RowLayout layout;
  std::string manifest;  ///< Interpreted by the Python layer.
  std::array<std::vector<Chunk>, 256> sections;
  CommitPointer last_commit;      ///< None in version 1.
  std::uint64_t size = 0;         ///< Bytes past this offset belong to no commit.
  bool has_corrupt_slot = false;  ///< If so, the other slot was used.
};

/// Reads and validates the directory of an archive of any version.
Directory read_directory(const File& file);

/// The part of read_directory() that is specific to version 1.
Directory read_directory_v1(const File& file);

/// Returns the chunk's bytes. Throws FormatError if they fail their checksum.
Bytes read_chunk(const File& file, const Chunk& chunk);

/// Reads one byte. Throws FormatError if it is not an ElementType.
ElementType read_element_type(ByteReader& reader);

/// The stored bytes of an array of Chunk or CommitPointer.
template <class Record>
ByteSpan view_records(const Record* records, std::size_t count) {
  return {reinterpret_cast<const std::uint8_t*>(records), count * sizeof(Record)};
}

}  // namespace featpress::archive
