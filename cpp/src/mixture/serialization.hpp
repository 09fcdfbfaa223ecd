// The stored form of a mixture: tagged sections, as docs/formats/codec.md defines them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "mixture/clusters.hpp"
#include "support/bytes.hpp"

namespace featpress::mixture {

/// Appends a section: its four-letter `tag`, its length and its `content`.
void write_section(ByteWriter& writer, std::string_view tag, const ByteWriter& content);
void write_frequencies(ByteWriter& writer, std::span<const std::uint16_t> frequencies);

/// Appends the mixture's sections.
void write_mixture(ByteWriter& writer, const MixtureParameters& parameters);

/// Reads sections in their order, and skips ancillary ones. Throws FormatError.
class SectionReader {
 public:
  /// Without tags, as in version 1 of a codec's model, `stream` is the sections' contents in a row.
  SectionReader(ByteReader stream, bool has_tags);

  bool has_tags() const { return has_tags_; }
  /// Ends the current section, and opens the next if it is `tag`. Without tags, returns false.
  bool try_open(std::string_view tag);
  /// Opens a required section.
  void open(std::string_view tag);
  void require_end();

  /// The unread part of the current section.
  ByteReader& content() { return content_; }
  /// A varint from `minimum` to `maximum`. Errors name it `field`.
  std::size_t read_count(const char* field, std::size_t minimum, std::size_t maximum);
  std::vector<std::uint16_t> read_frequencies(std::size_t count);

 private:
  ByteReader stream_, content_;
  bool has_tags_;
};

/// Without tags, the gains are not read, since they come after the caller's own fields.
MixtureParameters read_mixture(SectionReader& sections);
void read_gains(SectionReader& sections, MixtureParameters& parameters);

/// Reads `bytes`, which hold exactly what write_mixture() appended.
MixtureParameters read_mixture(std::span<const std::uint8_t> bytes);

}  // namespace featpress::mixture
