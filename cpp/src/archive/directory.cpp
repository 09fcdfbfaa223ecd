#include "archive/directory.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>

#include "support/checks.hpp"

namespace featpress::archive {
namespace {

template <class Record>
Record read_record(ByteReader& reader) {
  Record record;
  std::memcpy(&record, reader.take(sizeof(Record)).data(), sizeof(Record));
  return record;
}

std::optional<CommitPointer> read_slot(ByteSpan header, std::size_t offset) {
  ByteReader reader(header.subspan(offset, kSlotSize), "header");
  const auto pointer = read_record<CommitPointer>(reader);
  if (reader.get<std::uint32_t>() != crc32(view_records(&pointer, 1))) return std::nullopt;
  return pointer;
}

/// Reads the commit record at `pointer`, which must end by `limit`. Appends its entries to
/// `chunks` in reverse order, and returns the pointer to the previous commit.
CommitPointer read_commit(const File& file, CommitPointer pointer, std::uint64_t limit,
                          std::vector<Chunk>& chunks, Directory* latest) {
  require_format(pointer.offset <= limit && pointer.size <= limit - pointer.offset,
                 "the archive is truncated: its directory of ", pointer.size, " bytes at byte ",
                 pointer.offset, " does not end by byte ", limit);
  require_format(pointer.size <= kMaxChunkSize, "the directory claims ", pointer.size, " bytes");
  const Bytes bytes = file.read(pointer.offset, pointer.size);
  require_format(crc32(bytes) == pointer.crc, "the directory at byte ", pointer.offset,
                 " is corrupt: it fails its checksum");

  ByteReader reader(bytes, "directory");
  const auto previous = read_record<CommitPointer>(reader);
  const RowLayout layout{read_element_type(reader), reader.get<std::uint32_t>(),
                         reader.get<double>()};
  const ByteSpan manifest = reader.take(reader.get<std::uint32_t>());
  if (latest) {
    latest->layout = layout;
    latest->manifest.assign(manifest.begin(), manifest.end());
  }
  const std::size_t first = chunks.size();
  std::uint64_t end = previous.size ? previous.offset + previous.size : kHeaderSize;
  while (reader.remaining()) {
    const auto chunk = read_record<Chunk>(reader);
    require_format(chunk.offset >= end && chunk.offset <= pointer.offset &&
                       chunk.size <= pointer.offset - chunk.offset,
                   "the directory is corrupt: the chunk at byte ", chunk.offset,
                   " overlaps another part");
    require_format(chunks.size() < kMaxChunkCount, "the directory has too many entries");
    end = chunk.offset + chunk.size;
    chunks.push_back(chunk);
  }
  std::ranges::reverse(std::span(chunks).subspan(first));
  return previous;
}

Directory read_directory_v2(const File& file, ByteSpan header) {
  require_format(header.size() == kHeaderSize, "the archive is truncated inside its header");
  const auto primary = read_slot(header, kPrimarySlotOffset);
  const auto backup = read_slot(header, kBackupSlotOffset);
  require_format(primary || backup, "the header is corrupt, or the archive was never completed");

  Directory directory;
  directory.has_corrupt_slot = !primary || !backup;
  directory.last_commit = primary ? *primary : *backup;
  directory.size = directory.last_commit.offset + directory.last_commit.size;
  // The size is read after the header: a writer extends the file before it changes a slot.
  std::uint64_t limit = file.get_size();
  std::vector<Chunk> chunks;
  CommitPointer pointer = directory.last_commit;
  for (Directory* latest = &directory; latest || pointer.size; latest = nullptr) {
    const CommitPointer previous = read_commit(file, pointer, limit, chunks, latest);
    limit = pointer.offset;
    pointer = previous;
  }
  std::ranges::reverse(chunks);
  for (const Chunk& chunk : chunks) directory.sections[chunk.section].push_back(chunk);
  return directory;
}

void validate(const Directory& directory) {
  const RowLayout& layout = directory.layout;
  require_format(layout.norm >= 0 && layout.norm < 1e9, "rows cannot have norm ", layout.norm);
  require_format(layout.n_features <= kMaxChunkSize / get_element_size(layout.element_type),
                 "rows cannot have ", layout.n_features, " values");
  for (const auto& section : directory.sections) {
    for (const Chunk& chunk : section) {
      require_format(chunk.size > 0 && chunk.size <= kMaxChunkSize, "the chunk at byte ",
                     chunk.offset, " claims ", chunk.size, " bytes");
    }
  }
  for (const Chunk& block : directory.sections[kBlocks]) {
    const std::size_t size = block.row_count * layout.row_size();
    require_format(size > 0 && (size <= kMaxBlockSize || block.row_count == 1),
                   "the block at byte ", block.offset, " claims ", block.row_count, " rows of ",
                   layout.row_size(), " bytes");
    require_format(block.codec <= BlockCodec::lossless, "the block at byte ", block.offset,
                   " has an unknown codec: upgrade featpress");
    require_format(block.model < directory.sections[kModels].size(), "the block at byte ",
                   block.offset, " needs the missing model ", block.model);
  }
}

}  // namespace

Directory read_directory(const File& file) {
  const Bytes header = file.read(0, kHeaderSize);
  require_format(header.size() >= kPrimarySlotOffset &&
                     std::memcmp(header.data(), kMagic.data(), kMagic.size()) == 0,
                 file.name(), " is not a featpress archive");
  const auto version =
      ByteReader(ByteSpan(header).subspan(kMagic.size()), "header").get<std::uint32_t>();
  require_format(version >= 1 && version <= kVersion, file.name(), " has archive version ", version,
                 ", and this featpress reads up to ", kVersion, ": upgrade featpress");
  try {
    Directory directory = version == 1 ? read_directory_v1(file) : read_directory_v2(file, header);
    validate(directory);
    return directory;
  } catch (const FormatError& error) {
    fail<FormatError>(file.name(), ": ", error.what());
  }
}

Bytes read_chunk(const File& file, const Chunk& chunk) {
  Bytes bytes = file.read(chunk.offset, chunk.size);
  require_format(bytes.size() == chunk.size && crc32(bytes) == chunk.crc, "the ", chunk.size,
                 " bytes from byte ", chunk.offset, " fail their checksum");
  return bytes;
}

ElementType read_element_type(ByteReader& reader) {
  const auto code = reader.get<std::uint8_t>();
  require_format(code <= static_cast<std::uint8_t>(ElementType::long_double),
                 "unknown element type ", code);
  return static_cast<ElementType>(code);
}

}  // namespace featpress::archive
