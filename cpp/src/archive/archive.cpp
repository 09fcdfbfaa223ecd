#include "featpress/archive.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "archive/image_table.hpp"
#include "archive/reader.hpp"
#include "archive/stream_chunk.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/elements.hpp"
#include "support/checks.hpp"
#include "support/memory.hpp"

namespace featpress {
namespace {

using archive::Bytes;
using archive::ImageEntry;
using archive::Reader;
using archive::RowRange;
using archive::StoredArray;

struct ImageIndex {
  std::vector<std::string> names;
  std::map<std::string, ImageEntry, std::less<>> entries;
};

ImageIndex read_image_index(const Reader& reader) {
  const archive::Directory& directory = reader.directory();
  constexpr int kImageStreamV1 = archive::kFirstStream + 1;
  require_format(directory.version > 1 || directory.sections[kImageStreamV1].empty(), reader.name(),
                 " is a version 1 archive, whose images only Python reads; convert it with "
                 "`featpress update`");
  ImageIndex index;
  for (const ImageEntry& entry : archive::read_image_table(reader)) {
    index.names.push_back(entry.name);
    index.entries[entry.name] = entry;
  }
  return index;
}

ArchiveRows read_ranges(const Reader& reader, std::span<const RowRange> ranges,
                        std::size_t row_count, unsigned threads) {
  const archive::RowLayout& layout = reader.directory().layout;
  require_memory(static_cast<double>(row_count) * static_cast<double>(layout.row_size()),
                 "reading these rows");
  ArchiveRows rows{layout.element_type, row_count, layout.n_features,
                   Bytes(row_count * layout.row_size())};
  reader.read_rows(ranges, rows.bytes.data(), threads);
  return rows;
}

Bytes read_stream(const Reader& reader, const StoredArray& array) {
  const std::uint64_t size = array.compute_size();
  if (size == 0) return {};
  const auto section = static_cast<std::uint8_t>(archive::kFirstStream + array.stream);
  const auto read_chunk = [&](std::uint64_t index) {
    require_format(index < reader.directory().sections[section].size(), reader.name(),
                   ": an image's descriptors lie outside their stream");
    return reader.read_chunk(section, index);
  };
  // Every chunk but the last has the size of the first.
  const std::size_t chunk_size =
      std::max<std::size_t>(archive::get_stream_chunk_size(read_chunk(0)), 1);
  Bytes bytes;
  while (bytes.size() < size) {
    const std::uint64_t position = array.offset + bytes.size(), start = position % chunk_size;
    const Bytes chunk = archive::unpack_stream_chunk(read_chunk(position / chunk_size));
    require_format(start < chunk.size(), reader.name(), ": a stream ends inside an array");
    const auto part =
        std::span(chunk).subspan(start, std::min(chunk.size() - start, size - bytes.size()));
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  return bytes;
}

/// The array with its first axis as rows, in row-major order and native byte order.
ArchiveRows read_stored_array(const Reader& reader, const StoredArray& array) {
  const Bytes stored = read_stream(reader, array);
  const std::size_t element_size = get_element_size(array.element_type);
  ArchiveRows rows{array.element_type, array.shape.empty() ? 1 : array.shape[0], 1, stored};
  for (std::size_t axis = 1; axis < array.shape.size(); ++axis)
    rows.n_features *= array.shape[axis];
  for (std::size_t i = 0; i < stored.size() / element_size; ++i) {
    std::size_t index = i;
    if (array.is_column_major) {
      index = 0;
      for (std::size_t rest = i; const std::uint64_t length : array.shape) {
        index = index * length + rest % length;
        rest /= length;
      }
    }
    const auto element = std::span(rows.bytes).subspan(index * element_size, element_size);
    std::copy_n(&stored[i * element_size], element_size, element.begin());
    if (array.is_big_endian) std::ranges::reverse(element);
  }
  return rows;
}

}  // namespace

std::vector<float> ArchiveRows::to_floats() const {
  std::vector<float> values(n_rows * n_features);
  std::vector<double> row(n_rows ? n_features : 0);
  for (std::size_t start = 0; start < values.size(); start += n_features) {
    kernels::active<kernels::ElementKernels>().load(
        element_type, &bytes[start * get_element_size(element_type)], n_features, row.data());
    std::ranges::transform(row, &values[start],
                           [](double value) { return static_cast<float>(value); });
  }
  return values;
}

struct Archive::State {
  explicit State(const std::filesystem::path& path) : reader(path) {}

  const ImageIndex& get_image_index() const {
    return image_index.get([&] { return read_image_index(reader); });
  }

  Reader reader;
  Lazy<ImageIndex> image_index;
};

Archive::Archive(const std::filesystem::path& path) : state_(std::make_shared<State>(path)) {}

std::size_t Archive::n_rows() const { return state_->reader.row_map().row_count(); }
std::size_t Archive::n_features() const { return state_->reader.directory().layout.n_features; }
ElementType Archive::element_type() const { return state_->reader.directory().layout.element_type; }

ArchiveRows Archive::read_rows(std::size_t first_row, std::size_t row_count,
                               unsigned threads) const {
  const RowRange range{first_row, row_count};
  // A count past the end is rejected before anything is written.
  return read_ranges(state_->reader, {&range, 1}, std::min(row_count, n_rows()), threads);
}

ArchiveRows Archive::read_rows(std::span<const std::int64_t> row_indices, unsigned threads) const {
  return read_ranges(state_->reader, archive::group_into_ranges(row_indices), row_indices.size(),
                     threads);
}

std::vector<std::string> Archive::images() const { return state_->get_image_index().names; }

ArchiveRows Archive::descriptors(std::string_view name, unsigned threads) const {
  const auto& entries = state_->get_image_index().entries;
  const auto found = entries.find(name);
  if (found == entries.end())
    fail<std::out_of_range>(state_->reader.name(), " has no image ", name);
  const ImageEntry& image = found->second;
  if (image.descriptors) return read_stored_array(state_->reader, *image.descriptors);
  return read_rows(image.rows.first, image.rows.count, threads);
}

}  // namespace featpress
