#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "archive/directory.hpp"
#include "archive/lossy_coder.hpp"
#include "archive/row_map.hpp"
#include "base/lazy.hpp"
#include "codec/lossless/lossless_codec.hpp"

namespace featpress::archive {

/// One committed state of an archive: its chunks and its rows. Threads and forked processes can
/// share it. Every FormatError names the file and the corrupt part.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  const std::string& name() const { return file_.name(); }
  const Directory& directory() const { return directory_; }
  const RowMap& row_map() const { return row_map_; }

  /// Chunk `index` of `section`, after testing its checksum.
  Bytes read_chunk(std::uint8_t section, std::size_t index) const;

  /// The model at `index`, parsed on first use.
  const LossyCoder& get_lossy_coder(std::size_t index) const;
  const lossless::LosslessCodec& get_lossless_codec(std::size_t index) const;

  /// Decodes the rows of `ranges`, in that order, into `out`. Each block is decoded at most once.
  void read_rows(std::span<const RowRange> ranges, std::uint8_t* out, unsigned threads) const;

 private:
  struct Model {
    Lazy<LossyCoder> lossy;
    Lazy<lossless::LosslessCodec> lossless;
  };
  struct DecodedBlock {
    std::size_t index;
    Buffer<std::uint8_t> rows;
  };

  /// Returns parse(the chunk's bytes), and names the chunk in any FormatError.
  template <class Parse>
  auto parse_chunk(std::uint8_t section, std::size_t index, Parse parse) const;
  std::string describe_chunk(std::uint8_t section, std::size_t index) const;
  RowMap read_row_map() const;

  /// `ranges` are all in one block. They are copied to their positions in `out`.
  void read_lossy_ranges(std::span<const BlockRange> ranges, std::uint8_t* out) const;
  void read_lossless_ranges(std::span<const BlockRange> ranges, std::uint8_t* out) const;

  File file_;
  Directory directory_;
  RowMap row_map_;
  std::vector<Model> models_;

  /// A lossless block decodes only as a whole, so the last one is kept for reads of its other rows.
  /// The mutex is only ever tried, since a forked child could inherit it locked.
  mutable std::shared_ptr<const DecodedBlock> cached_block_;
  mutable std::mutex cache_mutex_;
};

}  // namespace featpress::archive
