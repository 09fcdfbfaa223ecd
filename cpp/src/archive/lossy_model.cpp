// The stored form of a LossyCoder: tagged sections. A reader skips an unknown section whose tag
// starts with a lowercase letter, and rejects any other.
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "archive/lossy_coder.hpp"
#include "support/checks.hpp"

namespace featpress::archive {
namespace {

constexpr std::string_view kModelMagic = "FPAM", kCodecMagic = "FPDC";
constexpr std::string_view kCodecTag = "CODE", kExactColumnsTag = "COLS", kOffsetsTag = "OFFS",
                           kCentersTag = "cent", kLimitsTag = "lims";

template <class T>
void put_section(ByteWriter& writer, std::string_view tag, const std::vector<T>& values) {
  writer.put_array(tag.data(), tag.size());
  writer.put_varint(values.size() * sizeof(T));
  writer.put_array(values.data(), values.size());
}

std::string_view read_tag(ByteReader& reader) {
  return {reinterpret_cast<const char*>(reader.take(4).data()), 4};
}

}  // namespace

LossyCoder::LossyCoder(const RowLayout& layout, DescriptorCodec codec, Conditioning conditioning)
    : layout_(layout), codec_(std::move(codec)), conditioning_(std::move(conditioning)) {
  require(codec_.n_features() == layout.n_features, "the model is for rows of ",
          codec_.n_features(), " values, not ", layout.n_features);
}

Bytes LossyCoder::to_bytes() const {
  const Conditioning& rule = conditioning_;
  ByteWriter writer;
  writer.put_array(kModelMagic.data(), kModelMagic.size());
  put_section(writer, kCodecTag, codec_.to_bytes());
  if (!rule.exact_columns.empty()) put_section(writer, kExactColumnsTag, rule.exact_columns);
  if (std::ranges::any_of(rule.centers, [](double center) { return center != 0; }))
    put_section(writer, rule.has_offsets ? kOffsetsTag : kCentersTag, rule.centers);
  put_section(writer, kLimitsTag,
              std::vector{rule.outlier_limit, rule.reference_norm, rule.min_norm, rule.max_norm});
  return std::move(writer.bytes);
}

LossyCoder LossyCoder::from_bytes(const RowLayout& layout, ByteSpan bytes) {
  ByteReader reader(bytes, "model");
  std::optional<DescriptorCodec> codec;
  Conditioning rule;
  if (const std::string_view magic = read_tag(reader); magic == kCodecMagic) {
    codec = DescriptorCodec::from_bytes(bytes);
    reader.take(reader.remaining());
  } else {
    require_format(magic == kModelMagic, "it is not a model for lossy blocks");
  }
  while (reader.remaining()) {
    const std::string_view tag = read_tag(reader);
    ByteReader section(reader.take(reader.get_varint()), "model");
    if (tag == kCodecTag) {
      codec = DescriptorCodec::from_bytes(section.take(section.remaining()));
    } else if (tag == kExactColumnsTag) {
      rule.exact_columns = section.get_array<std::uint32_t>(section.remaining() / 4);
    } else if (tag == kOffsetsTag || tag == kCentersTag) {
      rule.centers = section.get_array<double>(layout.n_features);
      rule.has_offsets = tag == kOffsetsTag;
    } else if (tag == kLimitsTag) {
      for (double* limit :
           {&rule.outlier_limit, &rule.reference_norm, &rule.min_norm, &rule.max_norm})
        *limit = section.get<double>();
    } else {
      require_format(tag[0] >= 'a' && tag[0] <= 'z',
                     "it has a section that this release does not know: upgrade featpress");
      continue;
    }
    section.require_end();
  }
  require_format(codec && codec->n_features() == layout.n_features, "it has no codec for rows of ",
                 layout.n_features, " values");
  rule.centers.resize(layout.n_features);
  const auto& columns = rule.exact_columns;
  require_format(std::ranges::adjacent_find(columns, std::greater_equal{}) == columns.end() &&
                     (columns.empty() || columns.back() < layout.n_features),
                 "its exact columns do not ascend within the row");
  require_format(
      std::ranges::all_of(rule.centers, [](double center) { return std::isfinite(center); }) &&
          rule.outlier_limit > 0 && rule.reference_norm > 0 && std::isfinite(rule.reference_norm),
      "its centers or limits are out of range");
  return {layout, std::move(*codec), std::move(rule)};
}

}  // namespace featpress::archive
