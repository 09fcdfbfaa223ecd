#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "featpress/element_type.hpp"

namespace featpress {

/// Rows read from an archive, in the type that their source had.
struct ArchiveRows {
  ElementType element_type = ElementType::float32;
  std::size_t n_rows = 0;
  std::size_t n_features = 0;
  std::vector<std::uint8_t> bytes;  ///< (n_rows, n_features) values, row-major.

  /// A copy of the values as floats, row-major. Wider types are rounded.
  std::vector<float> to_floats() const;
};

/// A read-only archive, as `featpress compress` writes it. It returns the same values as Python's
/// `featpress.Archive`, and keeps the state that the file had when it was opened, even if another
/// process then appends to it or updates it.
///
/// Immutable; copies share the open file, and any number of threads may use one. A call reads only
/// the blocks that it needs. Corrupt bytes throw FormatError, and I/O failures std::system_error.
class Archive {
 public:
  /// Opens the file at `path` and reads its directory.
  explicit Archive(const std::filesystem::path& path);

  std::size_t n_rows() const;
  std::size_t n_features() const;
  ElementType element_type() const;

  /// Reads `row_count` rows from index `first_row` on, using up to `threads` threads. Throws
  /// std::out_of_range if they are not all in the archive.
  ArchiveRows read_rows(std::size_t first_row, std::size_t row_count, unsigned threads = 1) const;

  /// Reads the rows at `row_indices`, which may be in any order and may repeat.
  ArchiveRows read_rows(std::span<const std::int64_t> row_indices, unsigned threads = 1) const;

  /// The images' names in the source's order; none for a plain matrix. The image table of a
  /// version 1 archive is readable only from Python, so this throws FormatError for one;
  /// `featpress update` converts it.
  std::vector<std::string> images() const;

  /// The descriptors of the image `name`, one row per keypoint. Throws std::out_of_range if there
  /// is no such image.
  ArchiveRows descriptors(std::string_view name, unsigned threads = 1) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace featpress
