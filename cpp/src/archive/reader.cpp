#include "archive/reader.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress::archive {

template <class Parse>
auto Reader::parse_chunk(std::uint8_t section, std::size_t index, Parse parse) const {
  const Chunk& chunk = directory_.sections[section].at(index);
  try {
    return parse(archive::read_chunk(file_, chunk));
  } catch (const FormatError& error) {
    fail<FormatError>(name(), ": ", describe_chunk(section, index), " is corrupt: ", error.what());
  }
}

Reader::Reader(const std::filesystem::path& path)
    : file_(path, File::Access::read),
      directory_(read_directory(file_)),
      row_map_(read_row_map()),
      models_(std::min<std::size_t>(directory_.sections[kModels].size(), UINT16_MAX + 1)) {}

RowMap Reader::read_row_map() const {
  const auto& blocks = directory_.sections[kBlocks];
  const std::size_t count = directory_.sections[kRowMap].size();
  if (count == 0) return {blocks, {}};
  return parse_chunk(kRowMap, count - 1, [&](const Bytes& bytes) { return RowMap(blocks, bytes); });
}

std::string Reader::describe_chunk(std::uint8_t section, std::size_t index) const {
  switch (section) {
    case kModels:
      return concat("model ", index);
    case kImageTable:
      return "the image table";
    case kRowMap:
      return "the row map";
    case kBlockStatistics:
      return concat("chunk ", index, " of the block statistics");
    case kDigests:
      return concat("chunk ", index, " of the digests");
    case kBlocks:
      break;
    default:
      return concat("chunk ", index, " of stream ", section - kFirstStream);
  }
  const RowRange all_rows{0, row_map_.row_count()};
  std::uint64_t first = all_rows.count, last = 0;
  for (const BlockRange& range : row_map_.locate({&all_rows, 1})) {
    if (range.block != index) continue;
    first = std::min(first, range.position);
    last = range.position + range.count - 1;
  }
  return concat("block ", index, " (rows ", first, " to ", last, ")");
}

Bytes Reader::read_chunk(std::uint8_t section, std::size_t index) const {
  return parse_chunk(section, index, [](Bytes bytes) { return bytes; });
}

const LossyCoder& Reader::get_lossy_coder(std::size_t index) const {
  require_format(index < models_.size(), name(), " has no model ", index);
  return models_[index].lossy.get([&] {
    return parse_chunk(kModels, index, [&](const Bytes& bytes) {
      return LossyCoder::from_bytes(directory_.layout, bytes);
    });
  });
}

const lossless::LosslessCodec& Reader::get_lossless_codec(std::size_t index) const {
  require_format(index < models_.size(), name(), " has no model ", index);
  return models_[index].lossless.get([&] {
    return parse_chunk(kModels, index, [&](const Bytes& bytes) {
      auto codec = lossless::LosslessCodec::from_bytes(bytes);
      const RowLayout& layout = directory_.layout;
      require_format(codec.format() == get_row_format(layout.element_type, layout.n_features),
                     "it is for rows of another type or width");
      return codec;
    });
  });
}

void Reader::read_rows(std::span<const RowRange> ranges, std::uint8_t* out,
                       unsigned threads) const {
  std::vector<BlockRange> located = row_map_.locate(ranges);
  std::ranges::sort(located, {},
                    [](const BlockRange& range) { return std::pair(range.block, range.first); });
  std::vector<std::size_t> starts;
  for (std::size_t i = 0; i < located.size(); ++i) {
    if (i == 0 || located[i].block != located[i - 1].block) starts.push_back(i);
  }
  starts.push_back(located.size());
  const auto read_block = [&](std::size_t i) {
    const auto group = std::span(located).subspan(starts[i], starts[i + 1] - starts[i]);
    const bool is_lossy = directory_.sections[kBlocks][group[0].block].codec == BlockCodec::lossy;
    is_lossy ? read_lossy_ranges(group, out) : read_lossless_ranges(group, out);
  };
  if (located.empty()) return;
  read_block(0);  // Loads the model, which every thread would otherwise do at once.
  parallel_for(starts.size() - 2, 1, threads,
               [&](std::size_t i, std::size_t) { read_block(i + 1); });
}

void Reader::read_lossy_ranges(std::span<const BlockRange> ranges, std::uint8_t* out) const {
  const std::size_t index = ranges[0].block, row_size = directory_.layout.row_size();
  const Chunk& block = directory_.sections[kBlocks][index];
  std::vector<std::int64_t> row_indices;  // The union of the ranges, which may overlap.
  std::size_t end = 0;
  for (const BlockRange& range : ranges) {
    for (end = std::max(end, range.first); end < range.first + range.count; ++end)
      row_indices.push_back(static_cast<std::int64_t>(end));
  }
  Buffer<std::uint8_t> rows(ranges.size() == 1 ? 0 : row_indices.size() * row_size);
  const LossyCoder& coder = get_lossy_coder(block.model);
  parse_chunk(kBlocks, index, [&](const Bytes& bytes) {
    coder.decode(bytes, block.row_count, row_indices,
                 rows.empty() ? out + ranges[0].position * row_size : rows.data());
  });
  if (rows.empty()) return;
  for (const BlockRange& range : ranges) {
    const auto offset = static_cast<std::size_t>(
        std::ranges::lower_bound(row_indices, static_cast<std::int64_t>(range.first)) -
        row_indices.begin());
    std::memcpy(out + range.position * row_size, &rows[offset * row_size], range.count * row_size);
  }
}

void Reader::read_lossless_ranges(std::span<const BlockRange> ranges, std::uint8_t* out) const {
  const std::size_t index = ranges[0].block, row_size = directory_.layout.row_size();
  const Chunk& block = directory_.sections[kBlocks][index];
  const auto decode = [&, &codec = get_lossless_codec(block.model)](std::uint8_t* rows) {
    parse_chunk(kBlocks, index, [&](const Bytes& bytes) {
      codec.decode(bytes, {rows, block.row_count * row_size});
    });
  };
  if (ranges.size() == 1 && ranges[0].count == block.row_count) {
    decode(out + ranges[0].position * row_size);
    return;
  }
  std::shared_ptr<const DecodedBlock> decoded;
  if (const std::unique_lock lock(cache_mutex_, std::try_to_lock); lock) decoded = cached_block_;
  if (!decoded || decoded->index != index) {
    Buffer<std::uint8_t> rows(block.row_count * row_size);
    decode(rows.data());
    decoded = std::make_shared<const DecodedBlock>(DecodedBlock{index, std::move(rows)});
    if (const std::unique_lock lock(cache_mutex_, std::try_to_lock); lock) cached_block_ = decoded;
  }
  for (const BlockRange& range : ranges) {
    std::memcpy(out + range.position * row_size, &decoded->rows[range.first * row_size],
                range.count * row_size);
  }
}

}  // namespace featpress::archive
