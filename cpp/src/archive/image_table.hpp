// Each image's name and rows, and the location of its exactly stored arrays.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "archive/reader.hpp"

namespace featpress::archive {

/// An array in a stream of the exact content.
struct StoredArray {
  std::uint8_t stream = 0;
  std::uint64_t offset = 0;
  ElementType element_type = ElementType::uint8;
  bool is_big_endian = false;
  bool is_column_major = false;
  std::vector<std::uint64_t> shape;

  /// In bytes. Throws FormatError if it exceeds 2^56.
  std::uint64_t compute_size() const;
};

/// An image has `rows` of the archive, or else `descriptors` of another type or width.
struct ImageEntry {
  std::string name;
  RowRange rows;
  std::optional<StoredArray> keypoints, descriptors;
};

Bytes encode_image_table(std::span<const ImageEntry> images);

/// The images of a version 2 archive, in the source's order.
std::vector<ImageEntry> read_image_table(const Reader& reader);

}  // namespace featpress::archive
