#include "archive/container_writer.hpp"

#include "support/checks.hpp"

namespace featpress::archive {
namespace {

template <class Record>
void put_records(ByteWriter& writer, const Record* records, std::size_t count) {
  const ByteSpan bytes = view_records(records, count);
  writer.put_array(bytes.data(), bytes.size());
}

}  // namespace

ContainerWriter::ContainerWriter(const std::filesystem::path& path)
    : file_(path, File::Access::read_write) {
  if (file_.get_size() == 0) {
    ByteWriter header;
    header.put_array(kMagic.data(), kMagic.size());
    header.put(kVersion);
    header.bytes.resize(kHeaderSize);
    file_.write(0, header.bytes);
    return;
  }
  const Directory directory = read_directory(file_);
  require(directory.version == kVersion, "cannot append to archive version ", directory.version);
  last_commit_ = directory.last_commit;
  for (const auto& section : directory.sections) committed_chunk_count_ += section.size();
  if (directory.has_corrupt_slot) {
    // commit() overwrites the backup slot first, so the primary one must be valid.
    write_slot(kPrimarySlotOffset, last_commit_);
    file_.sync();
  }
  roll_back();
}

void ContainerWriter::add(Chunk entry, ByteSpan bytes) {
  require(!bytes.empty() && bytes.size() <= kMaxChunkSize &&
              committed_chunk_count_ + pending_.size() < kMaxChunkCount,
          "an archive holds at most ", kMaxChunkCount, " chunks of 1 to ", kMaxChunkSize, " bytes");
  entry.size = static_cast<std::uint32_t>(bytes.size());
  entry.crc = crc32(bytes);
  entry.offset = end_;
  file_.write(end_, bytes);
  end_ += bytes.size();
  pending_.push_back(entry);
}

void ContainerWriter::commit(const RowLayout& layout, std::string_view manifest) {
  require(manifest.size() <= kMaxManifestSize, "the manifest exceeds ", kMaxManifestSize, " bytes");
  ByteWriter record;
  put_records(record, &last_commit_, 1);
  record.put(static_cast<std::uint8_t>(layout.element_type));
  record.put(static_cast<std::uint32_t>(layout.n_features));
  record.put(layout.norm);
  record.put(static_cast<std::uint32_t>(manifest.size()));
  record.put_array(manifest.data(), manifest.size());
  put_records(record, pending_.data(), pending_.size());
  const CommitPointer pointer{end_, static_cast<std::uint32_t>(record.bytes.size()),
                              crc32(record.bytes)};
  file_.write(end_, record.bytes);
  // Readers use the backup slot only if the primary one is torn, which is after this sync.
  write_slot(kBackupSlotOffset, pointer);
  file_.sync();

  // From here on a reader may see the commit, so roll_back() must not remove it.
  last_commit_ = pointer;
  end_ += pointer.size;
  committed_chunk_count_ += pending_.size();
  pending_.clear();
  write_slot(kPrimarySlotOffset, pointer);
  file_.sync();
}

void ContainerWriter::roll_back() {
  pending_.clear();
  end_ = last_commit_.size ? last_commit_.offset + last_commit_.size : kHeaderSize;
  file_.truncate(end_);
}

void ContainerWriter::write_slot(std::size_t offset, CommitPointer pointer) const {
  ByteWriter slot;
  put_records(slot, &pointer, 1);
  slot.put(crc32(slot.bytes));
  file_.write(offset, slot.bytes);
}

}  // namespace featpress::archive
