#include "codec/entropy/model.hpp"

#include <utility>

#include "mixture/serialization.hpp"

namespace featpress::codec {
namespace {

constexpr FrameKind kModelFrame{"FPDC", 2, "model"};

ByteWriter write_statistics(const Statistics& statistics) {
  ByteWriter writer;
  writer.put(static_cast<std::int16_t>(statistics.first_band.index));
  for (const Band& band : statistics.bands) {
    mixture::write_frequencies(writer, band.mode_frequencies);
    writer.put_array(band.curve.data(), band.curve.size());
  }
  for (const SymbolTable& table : statistics.symbols) {
    writer.put_varint(table.frequencies.size());
    mixture::write_frequencies(writer, table.frequencies);
    writer.put_array(table.centroids.data(), table.centroids.size());
  }
  return writer;
}

Statistics read_statistics(mixture::SectionReader& sections) {
  sections.open("STAT");
  ByteReader& reader = sections.content();
  Statistics statistics;
  statistics.first_band = {reader.get<std::int16_t>()};
  for (Band& band : statistics.bands) {
    band.mode_frequencies = sections.read_frequencies(kModes);
    for (std::int8_t& weight : band.curve) weight = reader.get<std::int8_t>();
  }
  for (SymbolTable& table : statistics.symbols) {
    table.frequencies =
        sections.read_frequencies(sections.read_count("magnitudes", 1, SymbolTable::kMagnitudes));
    for (std::int8_t& centroid : table.centroids) centroid = reader.get<std::int8_t>();
  }
  return statistics;
}

}  // namespace

std::vector<std::uint8_t> write_model(const MixtureParameters& parameters,
                                      const Statistics& statistics) {
  ByteWriter payload;
  mixture::write_mixture(payload, parameters);
  mixture::write_section(payload, "STAT", write_statistics(statistics));
  return write_frame(kModelFrame, payload);
}

std::shared_ptr<const Model> read_model(std::span<const std::uint8_t> bytes) {
  const ByteReader payload = read_frame(kModelFrame, bytes);
  const bool is_version_1 = bytes[kModelFrame.magic.size()] == 1;
  mixture::SectionReader sections(payload, !is_version_1);
  MixtureParameters parameters = mixture::read_mixture(sections);
  CodingTables tables(read_statistics(sections));
  if (is_version_1 && sections.content().remaining() > 0) mixture::read_gains(sections, parameters);
  sections.require_end();
  const auto identity = ByteReader(bytes.last(4), "model").get<std::uint32_t>();
  // A Model cannot be moved, which std::make_shared would need for an aggregate.
  return std::shared_ptr<const Model>(new Model{EntropyModel(std::move(parameters)),
                                                std::move(tables),
                                                {bytes.begin(), bytes.end()},
                                                identity});
}

}  // namespace featpress::codec
