// The directory of version 1: a JSON manifest and a table of sizes at the end of the file.
#include <algorithm>
#include <locale>
#include <sstream>

#include "archive/directory.hpp"
#include "base/buffer.hpp"
#include "support/checks.hpp"

namespace featpress::archive {
namespace {

constexpr std::size_t kHeaderSizeV1 = 12, kEntrySize = 9, kTrailerSize = 16;
constexpr std::string_view kEndMark = "FPZ$";

/// The manifest from the value of `key` on. Version 1 wrote no white space, and a quote inside a
/// string is escaped, so the first match is the key.
std::istringstream find_value(const std::string& manifest, std::string_view key) {
  const std::string prefix = concat('"' + std::string(key), "\":");
  const std::size_t position = manifest.find(prefix);
  require_format(position != std::string::npos, "the manifest has no ", key);
  std::istringstream stream(manifest.substr(position + prefix.size()));
  stream.imbue(std::locale::classic());
  return stream;
}

ElementType parse_element_type(const std::string& manifest) {
  std::string quote_and_order(2, ' '), name;
  std::getline(find_value(manifest, "dtype").read(quote_and_order.data(), 2), name, '"');
  constexpr std::pair<std::string_view, ElementType> kTypes[] = {
      {"u1", ElementType::uint8},   {"u2", ElementType::uint16},      {"i1", ElementType::int8},
      {"i2", ElementType::int16},   {"f2", ElementType::float16},     {"f4", ElementType::float32},
      {"f8", ElementType::float64}, {"f16", ElementType::long_double}};
  for (const auto& [type_name, type] : kTypes) {
    if (type_name == name) return type;
  }
  fail<FormatError>("the manifest has an unknown dtype");
}

/// Fills in the layout and the blocks' row counts.
void apply_manifest(Directory& directory) {
  const std::string& manifest = directory.manifest;
  std::uint64_t row_count = 0;
  std::uint32_t block_row_count = 0;
  char separator = 0;
  const bool is_parsed = find_value(manifest, "shape") >> separator >> row_count >> separator >>
                             directory.layout.n_features &&
                         find_value(manifest, "block_rows") >> block_row_count;
  require_format(is_parsed && block_row_count > 0, "the manifest's shape is malformed");
  directory.layout.element_type = parse_element_type(manifest);
  find_value(manifest, "norm") >> directory.layout.norm;  // "null" gives 0.

  std::vector<Chunk>& blocks = directory.sections[kBlocks];
  require_format(row_count < 1ULL << 62 && blocks.size() == ceil_div(row_count, block_row_count),
                 blocks.size(), " blocks do not hold ", row_count, " rows");
  for (Chunk& block : blocks) {
    block.row_count =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(block_row_count, row_count));
    row_count -= block.row_count;
  }
}

}  // namespace

Directory read_directory_v1(const File& file) {
  Directory directory;
  directory.version = 1;
  directory.size = file.get_size();
  const std::uint64_t end =
      std::max(directory.size, std::uint64_t{kHeaderSizeV1 + kTrailerSize}) - kTrailerSize;
  const Bytes trailer = file.read(end, kTrailerSize);
  require_format(trailer.size() == kTrailerSize &&
                     std::ranges::equal(ByteSpan(trailer).last(kEndMark.size()), kEndMark),
                 "the archive is truncated: its end mark is missing");
  ByteReader counts(trailer, "trailer");
  const std::size_t manifest_size = counts.get<std::uint32_t>();
  const std::size_t entry_count = counts.get<std::uint32_t>();
  const std::size_t size = manifest_size + entry_count * kEntrySize;
  require_format(manifest_size <= kMaxManifestSize && entry_count <= kMaxChunkCount &&
                     size <= end - kHeaderSizeV1,
                 "the directory is corrupt: it claims ", size, " bytes");
  const Bytes bytes = file.read(end - size, size + 8);  // The checksum covers the two counts.
  require_format(crc32(bytes) == counts.get<std::uint32_t>(),
                 "the directory is corrupt: it fails its checksum");

  ByteReader reader(bytes, "directory");
  const ByteSpan manifest = reader.take(manifest_size);
  directory.manifest.assign(manifest.begin(), manifest.end());
  std::uint64_t offset = kHeaderSizeV1;
  for (std::size_t i = 0; i < entry_count; ++i) {
    const Chunk chunk{.section = reader.get<std::uint8_t>(),
                      .size = reader.get<std::uint32_t>(),
                      .crc = reader.get<std::uint32_t>(),
                      .offset = offset};
    offset += chunk.size;
    directory.sections[chunk.section].push_back(chunk);
  }
  require_format(offset == end - size, "the directory is corrupt: its chunks do not fill the file");
  apply_manifest(directory);
  return directory;
}

}  // namespace featpress::archive
