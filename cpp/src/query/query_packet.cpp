// Packets: the features of one image, sorted by position so that their order costs nothing.
#include <cmath>
#include <numeric>

#include "codec/entropy/rate_control.hpp"
#include "featpress/descriptor_codec.hpp"
#include "query/keypoint_coder.hpp"
#include "support/bytes.hpp"
#include "support/checks.hpp"

namespace featpress {
namespace {

using namespace codec;

// The first byte holds the version above the flags.
constexpr int kVersion = 1, kVersionShift = 5;
constexpr std::uint8_t kHasSizes = 8, kHasAngles = 16;
constexpr std::size_t kChecksumBytes = 4, kEmptyBytes = 2 + kChecksumBytes;
constexpr std::size_t kMaxKeypoints = 1 << 20;

/// A small budget is best spent on more features, coarsely coded.
double get_default_descriptor_bits(std::size_t budget, std::size_t n_features) {
  const double bits_per_dimension =
      std::clamp(0.45 * std::pow(static_cast<double>(budget) / 512, 0.3), 0.45, 2.0);
  return std::max(bits_per_dimension * static_cast<double>(n_features), 24.0);
}

/// Rows by how likely they are to be found again in another view, likeliest first: strong, large,
/// and near the center, where photographs have their subject. The powers are rounded from a
/// logistic regression on verified matches.
std::vector<std::int64_t> rank_keypoints(MatrixView<const float> keypoints) {
  std::vector<std::int64_t> order(keypoints.rows);
  std::iota(order.begin(), order.end(), 0);
  if (keypoints.cols <= kResponse) return order;
  const Extent x_extent(keypoints, 0), y_extent(keypoints, 1);
  std::vector<float> scores(keypoints.rows);
  for (std::size_t i = 0; i < keypoints.rows; ++i) {
    const float x = x_extent.normalize(keypoints(i, 0)), y = y_extent.normalize(keypoints(i, 1));
    const float weight =
        std::exp(0.4f * std::log(keypoints(i, kSize) > 0 ? keypoints(i, kSize) : 1) -
                 1.5f * (x * x + y * y));
    // Scores such as logits are negative, and a weight must still favor them.
    scores[i] = keypoints(i, kResponse) * (keypoints(i, kResponse) < 0 ? 1 / weight : weight);
  }
  std::ranges::stable_sort(order, std::greater{}, [&](std::int64_t i) { return scores[i]; });
  return order;
}

/// The model's identity seeds the checksum, which therefore identifies the model at no cost.
std::uint32_t compute_checksum(const Model& model, std::span<const std::uint8_t> bytes) {
  return crc32(bytes, model.identity);
}

class Packer {
 public:
  Packer(const Model& model, MatrixView<const float> keypoints, const Rows& rows,
         const PackOptions& options)
      : model_(model),
        rows_(rows),
        coder_(keypoints, options),
        ranked_(rank_keypoints(keypoints)),
        flags_(static_cast<std::uint8_t>(kVersion << kVersionShift | options.sizes * kHasSizes |
                                         options.angles * kHasAngles)) {}

  /// The best `count` features, if they fit.
  std::optional<Packet> pack(std::size_t count, std::size_t budget) const {
    Packet packet{{}, {ranked_.begin(), ranked_.begin() + static_cast<std::ptrdiff_t>(count)}};
    ByteWriter writer;
    writer.put(flags_);
    writer.put_varint(count);
    if (count > 0) {
      coder_.write(packet.rows, writer);
      const std::size_t used = writer.bytes.size() + sizeof(std::int16_t) + kChecksumBytes;
      if (used >= budget) return {};
      // More than a byte per value would add nothing that a matcher could use.
      const std::size_t payload_budget = std::min(budget - used, count * rows_.n_features() + 13);
      const std::vector<std::size_t> row_indices(packet.rows.begin(), packet.rows.end());
      const CodedSegments segments =
          encode_within_budget(model_, rows_.gather(row_indices), payload_budget, 1);
      if (used + count_payload_bytes(segments) > budget) return {};
      writer.bytes[0] |= segments[0].header.flags;
      writer.put(static_cast<std::int16_t>(segments[0].header.step.index));
      writer.put_array(segments[0].payload.data(), segments[0].payload.size());
    }
    writer.put(compute_checksum(model_, writer.bytes));
    packet.bytes = std::move(writer.bytes);
    return packet;
  }

  /// The number of features that fit `budget` at `bits` per descriptor.
  std::size_t estimate_feature_count(std::size_t budget, double bits) const {
    constexpr double kHeaderBytes = 20;
    const double capacity = 8 * std::max(static_cast<double>(budget) - kHeaderBytes, 0.0);
    const auto max_count =
        static_cast<double>(std::min(ranked_.size(), get_max_segment_rows(rows_.n_features())));
    double count = max_count;
    for (int round = 0; round < 3; ++round)
      count = std::clamp(capacity / (bits + coder_.estimate_bits(count)), std::min(1.0, max_count),
                         max_count);
    return static_cast<std::size_t>(count);
  }

 private:
  const Model& model_;
  Rows rows_;
  KeypointCoder coder_;
  std::vector<std::int64_t> ranked_;
  std::uint8_t flags_;
};

}  // namespace

Packet DescriptorCodec::pack_query(MatrixView<const float> keypoints,
                                   const Descriptors& descriptors, std::size_t budget,
                                   const PackOptions& options) const {
  const Rows rows(descriptors);
  require(rows.n_features() == n_features() && rows.size() == keypoints.rows,
          "descriptors must have shape (", keypoints.rows, ", ", n_features(),
          "), one row for each keypoint, got (", rows.size(), ", ", rows.n_features(), ")");
  require(rows.size() <= kMaxKeypoints, "an image may have at most 2^20 features, got ",
          rows.size());
  require(budget >= kEmptyBytes, "budget must be at least ", kEmptyBytes,
          " bytes, the size of a packet with no features, got ", budget);
  require(options.bytes_per_vector >= 0 && std::isfinite(options.bytes_per_vector),
          "bytes_per_vector must be a positive number, got ", options.bytes_per_vector);
  if (const auto* floats = std::get_if<MatrixView<const float>>(&descriptors))
    require_finite("descriptors", *floats);

  const Packer packer(*model_, keypoints, rows, options);
  const double bits = options.bytes_per_vector > 0
                          ? 8 * options.bytes_per_vector
                          : get_default_descriptor_bits(budget, rows.n_features());
  for (std::size_t count = packer.estimate_feature_count(budget, bits);; count /= 2) {
    if (auto packet = packer.pack(count, budget)) {
      // An empty packet is valid only for an image with no features.
      for (std::size_t required_budget = budget + 1; count == 0 && rows.size() > 0;
           ++required_budget) {
        require(!packer.pack(1, required_budget), "one feature needs a budget of ", required_budget,
                " bytes, got ", budget);
      }
      return std::move(*packet);
    }
  }
}

Query DescriptorCodec::unpack_query(std::span<const std::uint8_t> packet) const {
  require_format(packet.size() >= kEmptyBytes, "the packet is truncated: it has ", packet.size(),
                 " bytes");
  const auto body = packet.first(packet.size() - kChecksumBytes);
  require_format(
      ByteReader(packet.last(kChecksumBytes), "packet").get<std::uint32_t>() ==
          compute_checksum(*model_, body),
      "the packet is corrupt, or was made with another model: its checksum does not match");
  ByteReader reader(body, "packet");
  const auto flags = reader.get<std::uint8_t>();
  require_format(flags >> kVersionShift == kVersion, "the packet has format version ",
                 flags >> kVersionShift, " and this featpress reads up to ", kVersion,
                 ": upgrade featpress");
  const std::uint64_t count = reader.get_varint();
  require_format(count <= get_max_segment_rows(n_features()), "the packet claims ", count,
                 " features");
  Query query;
  if (count == 0) {
    reader.require_end();
    return query;
  }
  read_keypoints(reader, count, flags & kHasSizes, flags & kHasAngles, query);
  const SegmentHeader header{{reader.get<std::int16_t>()},
                             static_cast<std::uint8_t>(flags & SegmentHeader::kAllFlags)};
  query.descriptors.resize(count * n_features());
  std::vector<float*> out(count);
  for (std::size_t i = 0; i < count; ++i) out[i] = &query.descriptors[i * n_features()];
  decode_segment(model_->entropy_model, model_->tables, header, reader.take(reader.remaining()),
                 out);
  return query;
}

}  // namespace featpress
