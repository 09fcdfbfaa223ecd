#include "mixture/serialization.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "featpress/partition_tree.hpp"
#include "support/checks.hpp"

namespace featpress::mixture {
namespace {

void write_all(ByteWriter& writer, const auto& values) {
  writer.put_array(values.data(), values.size());
}

void require_in_range(bool is_valid, const char* field) {
  require_format(is_valid, "the model has ", field, " that is out of range");
}

void write_center(ByteWriter& writer, std::span<const float> center) {
  const float unit = choose_center_unit(center);
  const auto is_multiple = [=](float value) { return std::round(value / unit) * unit == value; };
  if (!std::ranges::all_of(center, is_multiple)) {
    writer.put(0.0f);
    write_all(writer, center);
    return;
  }
  writer.put(unit);
  for (const float value : center) writer.put(static_cast<std::int8_t>(value / unit));
}

std::vector<float> read_center(SectionReader& sections, std::size_t n_features) {
  ByteReader& reader = sections.content();
  const float unit = sections.has_tags() ? reader.get<float>() : 0;
  std::vector<float> center = reader.get_array<float>(unit == 0 ? n_features : 0);
  while (center.size() < n_features)
    center.push_back(unit * static_cast<float>(reader.get<std::int8_t>()));
  require_in_range(std::ranges::all_of(center, [](float value) { return std::isfinite(value); }),
                   "a center");
  return center;
}

void write_cluster(ByteWriter& writer, const Cluster& cluster) {
  writer.put(cluster.transform);
  writer.put(cluster.offset_scale);
  if (cluster.offset_scale != 0) write_all(writer, cluster.offset);
  write_all(writer, cluster.levels);
}

Cluster read_cluster(SectionReader& sections, const Clusters& clusters,
                     std::size_t transform_count) {
  ByteReader& reader = sections.content();
  const std::size_t n_features = clusters.n_features();
  Cluster cluster{reader.get<std::uint16_t>(), reader.get<float>(), {}, {}};
  require_in_range(cluster.transform < transform_count, "a transform index");
  require_in_range(std::abs(cluster.offset_scale) <= std::ldexp(1.0, clusters.exponent + 20),
                   "a mean");
  cluster.offset = sections.has_tags() && cluster.offset_scale == 0
                       ? std::vector<std::int16_t>(n_features)
                       : reader.get_array<std::int16_t>(n_features);
  cluster.levels = reader.get_array<std::uint8_t>(n_features);
  return cluster;
}

void write_basis(ByteWriter& writer, const Basis& basis) {
  const std::span directions = basis.directions;
  const std::span coarse = directions.subspan(basis.count_values(basis.fine_rank));
  writer.put_varint(basis.rank);
  writer.put_varint(basis.remainder_order.empty() ? 0 : 1);
  writer.put_varint(basis.fine_rank);
  write_all(writer, directions.first(basis.count_values(basis.fine_rank)));
  write_all(writer, std::vector<std::int8_t>(coarse.begin(), coarse.end()));
  write_all(writer, basis.remainder_order);
}

Basis read_basis(SectionReader& sections, std::size_t n_features) {
  ByteReader& reader = sections.content();
  Basis basis{.n_features = n_features, .rank = n_features - 1};
  if (sections.has_tags()) basis.rank = sections.read_count("axes", 0, n_features - 1);
  const bool has_order = sections.has_tags() && sections.read_count("as a flag", 0, 1) == 1;
  basis.fine_rank = sections.read_count("fine axes", 0, basis.rank);
  basis.directions = reader.get_array<std::int16_t>(basis.count_values(basis.fine_rank));
  const auto coarse =
      reader.get_array<std::int8_t>(basis.count_values(basis.rank) - basis.directions.size());
  basis.directions.insert(basis.directions.end(), coarse.begin(), coarse.end());
  if (!has_order) return basis;
  basis.remainder_order = reader.get_array<std::uint16_t>(n_features - basis.rank);
  std::vector<std::uint16_t> sorted = basis.remainder_order;
  std::ranges::sort(sorted);
  require_in_range(
      sorted.back() < sorted.size() && std::ranges::adjacent_find(sorted) == sorted.end(),
      "an order of axes");
  return basis;
}

bool is_root_stored(const SectionReader& sections, const Clusters& clusters) {
  return !sections.has_tags() || clusters.list.size() > 1;
}

}  // namespace

void write_section(ByteWriter& writer, std::string_view tag, const ByteWriter& content) {
  write_all(writer, tag);
  writer.put_varint(content.bytes.size());
  write_all(writer, content.bytes);
}

void write_frequencies(ByteWriter& writer, std::span<const std::uint16_t> frequencies) {
  for (const std::uint16_t frequency : frequencies) writer.put_varint(frequency);
}

void write_mixture(ByteWriter& writer, const MixtureParameters& parameters) {
  const Clusters& clusters = parameters.clusters;
  ByteWriter content;
  const auto end_section = [&](std::string_view tag) {
    write_section(writer, tag, std::exchange(content, {}));
  };
  content.put_varint(clusters.n_features());
  content.put_varint(parameters.bases.size());
  content.put_varint(clusters.list.size());
  content.put(static_cast<std::int8_t>(clusters.exponent));
  end_section("HEAD");

  write_center(content, clusters.center);
  end_section("CENT");

  write_frequencies(content, clusters.frequencies);
  for (const Cluster& cluster : clusters.list) write_cluster(content, cluster);
  if (clusters.list.size() > 1) write_cluster(content, parameters.root);
  end_section("CLUS");

  for (const Basis& basis : parameters.bases) write_basis(content, basis);
  end_section("BASE");

  if (parameters.root.gains.empty()) return;
  content.put(clusters.compander.slope);
  content.put(clusters.compander.bend);
  for (const Cluster& cluster : clusters.list) write_all(content, cluster.gains);
  if (clusters.list.size() > 1) write_all(content, parameters.root.gains);
  end_section("GAIN");
}

SectionReader::SectionReader(ByteReader stream, bool has_tags)
    : stream_(stream), content_({}, "model"), has_tags_(has_tags) {
  if (!has_tags) std::swap(stream_, content_);
}

bool SectionReader::try_open(std::string_view tag) {
  if (!has_tags_) return false;
  content_.require_end();
  while (stream_.remaining() > 0) {
    ByteReader lookahead = stream_;
    const std::span letters = lookahead.take(4);
    const std::span content = lookahead.take(lookahead.get_varint());
    const bool is_ancillary = letters[0] >= 'a' && letters[0] <= 'z';
    if (!is_ancillary && !std::ranges::equal(letters, tag)) return false;
    stream_ = lookahead;
    if (is_ancillary) continue;
    content_ = ByteReader(content, "model");
    return true;
  }
  return false;
}

void SectionReader::open(std::string_view tag) {
  require_format(!has_tags_ || try_open(tag), "the model has no ", tag,
                 " section where one is required: it is corrupt, or needs a newer featpress");
}

void SectionReader::require_end() {
  content_.require_end();
  try_open("");  // Skips trailing ancillary sections.
  require_format(stream_.remaining() == 0,
                 "the model has an unknown section: it is corrupt, or needs a newer featpress");
}

std::size_t SectionReader::read_count(const char* field, std::size_t minimum, std::size_t maximum) {
  const std::uint64_t count = content_.get_varint();
  require_format(minimum <= count && count <= maximum, "the model claims ", count, " ", field,
                 ", outside ", minimum, " to ", maximum);
  return count;
}

std::vector<std::uint16_t> SectionReader::read_frequencies(std::size_t count) {
  std::vector<std::uint16_t> frequencies(count);
  for (auto& frequency : frequencies)
    frequency = static_cast<std::uint16_t>(read_count("as a frequency", 1, 1 << kFrequencyBits));
  return frequencies;
}

MixtureParameters read_mixture(SectionReader& sections) {
  sections.open("HEAD");
  const std::size_t n_features = sections.read_count("dimensions", 1, PartitionTree::kMaxFeatures);
  const std::size_t transform_count = sections.read_count("transforms", 1, kMaxClusters);
  const std::size_t cluster_count = sections.read_count("clusters", transform_count, kMaxClusters);
  MixtureParameters parameters;
  Clusters& clusters = parameters.clusters;
  clusters.exponent = int{sections.content().get<std::int8_t>()};
  require_in_range(std::abs(clusters.exponent) <= kMaxExponent, "an exponent");

  sections.open("CENT");
  clusters.center = read_center(sections, n_features);

  sections.open("CLUS");
  clusters.frequencies = sections.read_frequencies(cluster_count);
  require_in_range(std::accumulate(clusters.frequencies.begin(), clusters.frequencies.end(), 0) ==
                       1 << kFrequencyBits,
                   "a sum of frequencies");
  for (std::size_t c = 0; c < cluster_count; ++c)
    clusters.list.push_back(read_cluster(sections, clusters, transform_count));
  parameters.root = is_root_stored(sections, clusters)
                        ? read_cluster(sections, clusters, transform_count)
                        : clusters.list[0];

  sections.open("BASE");
  for (std::size_t t = 0; t < transform_count; ++t)
    parameters.bases.push_back(read_basis(sections, n_features));
  if (sections.try_open("GAIN")) read_gains(sections, parameters);
  return parameters;
}

void read_gains(SectionReader& sections, MixtureParameters& parameters) {
  ByteReader& reader = sections.content();
  Clusters& clusters = parameters.clusters;
  const auto slope = reader.get<float>(), bend = reader.get<float>();
  require_in_range(
      bend == 0 ? slope == 1 : slope > 0 && slope <= 1 && bend > 0 && std::isnormal(bend),
      "a compander");
  clusters.compander = {slope, bend};
  const auto read_cluster_gains = [&] {
    auto gains = reader.get_array<std::int8_t>(clusters.n_features());
    require_in_range(
        std::ranges::all_of(gains, [](int gain) { return std::abs(gain) <= kMaxGain; }), "a gain");
    return gains;
  };
  for (Cluster& cluster : clusters.list) cluster.gains = read_cluster_gains();
  parameters.root.gains =
      is_root_stored(sections, clusters) ? read_cluster_gains() : clusters.list[0].gains;
}

MixtureParameters read_mixture(std::span<const std::uint8_t> bytes) {
  SectionReader sections(ByteReader(bytes, "model"), true);
  MixtureParameters parameters = read_mixture(sections);
  sections.require_end();
  return parameters;
}

}  // namespace featpress::mixture
