// Blobs: a header, segments and a checksum.
#include "featpress/descriptor_codec.hpp"

#include <cerrno>
#include <cmath>
#include <fstream>
#include <iterator>
#include <system_error>

#include "codec/entropy/rate_control.hpp"
#include "codec/entropy/seek_table.hpp"
#include "linalg/outliers.hpp"
#include "support/bytes.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

using codec::CodedSegments;
using codec::Model;
using codec::Rows;
using codec::Step;

constexpr FrameKind kBlobFrame{"FB", 1, "blob"};
constexpr double kMinStep = 1e-36, kMaxStep = 1e36;

Rows validate_rows(const Model& model, const Descriptors& descriptors) {
  Rows rows(descriptors);
  require(rows.n_features() == model.n_features(), "X must have ", model.n_features(),
          " columns, got ", rows.n_features());
  return rows;
}

void validate_rate(const Rate& rate) {
  const auto to_optional = [](double value) {
    return value != 0 ? std::optional(value) : std::nullopt;
  };
  Rate::validate(to_optional(rate.bytes_per_vector), to_optional(rate.step));
}

std::vector<std::uint8_t> write_blob(const Model& model, std::size_t row_count,
                                     const CodedSegments& segments) {
  ByteWriter writer;
  writer.bytes.reserve(16 + 8 * segments.size() + codec::count_payload_bytes(segments));
  writer.put(model.identity);
  writer.put_varint(row_count);
  for (const auto& segment : segments) {
    writer.put(segment.header.flags);
    writer.put(static_cast<std::int16_t>(segment.header.step.index));
    if (&segment != &segments.back())
      writer.put(static_cast<std::uint32_t>(segment.payload.size()));
    writer.put_array(segment.payload.data(), segment.payload.size());
  }
  return write_frame(kBlobFrame, writer);
}

/// The size of a blob without its segments' payloads.
std::size_t count_framing_bytes(const Model& model, std::size_t row_count) {
  const codec::Segmentation segmentation(row_count, model.n_features());
  return write_blob(model, row_count, CodedSegments(segmentation.count)).size();
}

/// A blob whose checksum, model and layout have been validated.
struct Blob {
  struct Segment {
    codec::SegmentHeader header;
    std::span<const std::uint8_t> payload;
  };

  Blob(const Model& model, std::span<const std::uint8_t> bytes)
      : Blob(model, read_frame(kBlobFrame, bytes)) {}

  /// `reader` has the payload of the blob's frame.
  Blob(const Model& model, ByteReader reader) : segmentation(0, 1) {
    require_format(reader.get<std::uint32_t>() == model.identity,
                   "the blob was made with another model");
    segmentation = {reader.get_varint(), model.n_features()};
    for (std::size_t i = 0; i < segmentation.count; ++i) {
      const auto flags = reader.get<std::uint8_t>();
      const Step step{reader.get<std::int16_t>()};
      const std::size_t size =
          i + 1 < segmentation.count ? reader.get<std::uint32_t>() : reader.remaining();
      segments.push_back({{step, flags}, reader.take(size)});
      require_format(size > 4 * codec::get_lane_count(segmentation.get_row_count(i)),
                     "the blob is too short for its ", segmentation.row_count, " rows");
    }
    reader.require_end();
  }

  codec::Segmentation segmentation;
  std::vector<Segment> segments;
};

/// Reads a blob of `row_count` rows in at most one segment, without validating its checksum.
Blob read_block_blob(const Model& model, std::span<const std::uint8_t> bytes,
                     std::size_t row_count) {
  ByteReader frame(bytes, kBlobFrame.what);
  frame.take(kBlobFrame.magic.size());
  require_format(frame.get<std::uint8_t>() == kBlobFrame.version, "the blob has another version");
  const auto payload = frame.take(frame.remaining() - sizeof(std::uint32_t));
  Blob blob(model, ByteReader(payload, kBlobFrame.what));
  require_format(blob.segmentation.row_count == row_count && blob.segments.size() <= 1,
                 "the blob is not one segment of ", row_count, " rows");
  return blob;
}

/// The size limit that a Rate sets for some rows.
class SizeLimit {
 public:
  SizeLimit(const Model& model, const Rows& rows, const Rate& rate, std::size_t framing_bytes)
      : rows_(rows),
        has_curve_(model.tables.statistics().bands[0].curve != codec::Band{}.curve),
        rate_(rate),
        framing_bytes_(framing_bytes),
        total_bytes_(static_cast<std::size_t>(
            std::min(rate.bytes_per_vector * static_cast<double>(rows.size()), 1e18))) {}

  std::size_t get_payload_budget() const {
    return total_bytes_ - std::min(total_bytes_, framing_bytes_);
  }

  /// Throws if the result of rate control exceeds the limit, or spends it on outliers.
  void validate(const CodedSegments& segments) const {
    if (!rate_.allow_outliers) reject_costly_outliers(segments);
    const std::size_t size = framing_bytes_ + codec::count_payload_bytes(segments);
    require(size <= total_bytes_, "bytes_per_vector=", rate_.bytes_per_vector,
            " is below the minimum of ",
            std::ceil(100 * static_cast<double>(size) / static_cast<double>(rows_.size())) / 100,
            " for ", rows_.size(), " rows: with headers, the smallest blob is ", size,
            " bytes; increase it or pass step");
  }

 private:
  // All rows share the budget, so the bits of outliers raise the others' squared error: by 4% at
  // this many bits per coefficient. A negative one also disables its segment's nonnegative curve.
  void reject_costly_outliers(const CodedSegments& segments) const {
    constexpr double kNegligibleBits = 0.03;
    double excess_bits = 0;
    bool has_lost_curve = false;
    for (const codec::CodedSegment& segment : segments) {
      excess_bits += static_cast<double>(segment.unmodeled_bits) -
                     kNegligibleBits * static_cast<double>(segment.coefficient_count);
      has_lost_curve |= has_curve_ && !(segment.header.flags & codec::SegmentHeader::kNonnegative);
    }
    if (excess_bits <= 0 && !has_lost_curve) return;
    if (!std::holds_alternative<MatrixView<const float>>(rows_.view())) return;
    const Rows sample = rows_.sample(std::max<std::size_t>((4 << 20) / rows_.n_features(), 4096));
    const auto matrix = std::get<MatrixView<const float>>(sample.view());
    reject_outliers("X", matrix, find_outliers(matrix), sample.list_source_indices());
  }

  const Rows& rows_;
  bool has_curve_;
  Rate rate_;
  std::size_t framing_bytes_, total_bytes_;
};

/// Decodes the rows for which set_outputs(segment's first row, pointers) sets a pointer. It returns
/// false if there is none.
void decode_blob(const Model& model, const Blob& blob, unsigned threads, const auto& set_outputs) {
  parallel_for(blob.segments.size(), 1, threads, [&](std::size_t i, std::size_t) {
    std::vector<float*> out(blob.segmentation.get_row_count(i));
    if (!set_outputs(blob.segmentation.get_first_row(i), out)) return;
    codec::decode_segment(model.entropy_model, model.tables, blob.segments[i].header,
                          blob.segments[i].payload, out);
  });
}

}  // namespace

void Rate::validate(std::optional<double> bytes_per_vector, std::optional<double> step) {
  require(bytes_per_vector.has_value() != step.has_value(),
          "pass either bytes_per_vector, a size limit, or step, a quantization step size");
  if (bytes_per_vector) {
    require(*bytes_per_vector > 0 && std::isfinite(*bytes_per_vector),
            "bytes_per_vector must be a positive number, got ", *bytes_per_vector);
  } else if (step) {
    require(*step >= kMinStep && *step <= kMaxStep,
            "step must be a positive number from 1e-36 to 1e36, got ", *step);
  }
}

DescriptorCodec DescriptorCodec::from_bytes(std::span<const std::uint8_t> bytes) {
  return DescriptorCodec(codec::read_model(bytes));
}

std::vector<std::uint8_t> DescriptorCodec::to_bytes() const { return model_->bytes; }

DescriptorCodec DescriptorCodec::load(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), path.string());
  return from_bytes(std::vector<std::uint8_t>(std::istreambuf_iterator<char>(file), {}));
}

std::size_t DescriptorCodec::n_features() const { return model_->n_features(); }
std::size_t DescriptorCodec::n_transforms() const {
  return model_->entropy_model.mixture().transform_count();
}
std::uint32_t DescriptorCodec::identity() const { return model_->identity; }

std::vector<std::uint8_t> DescriptorCodec::encode(const Descriptors& descriptors, Rate rate,
                                                  unsigned threads) const {
  const Rows rows = validate_rows(*model_, descriptors);
  validate_rate(rate);
  if (rows.size() == 0) return write_blob(*model_, 0, {});
  if (rate.step != 0) {
    return write_blob(*model_, rows.size(),
                      codec::encode_at_step(*model_, codec::split_into_segments(rows),
                                            Step::from_size(rate.step), threads));
  }
  const SizeLimit limit(*model_, rows, rate, count_framing_bytes(*model_, rows.size()));
  const CodedSegments segments =
      codec::encode_within_budget(*model_, rows, limit.get_payload_budget(), threads);
  limit.validate(segments);
  return write_blob(*model_, rows.size(), segments);
}

double DescriptorCodec::step_for(const Descriptors& sample, double bytes_per_vector,
                                 unsigned threads) const {
  return step_for(sample, {.bytes_per_vector = bytes_per_vector}, BlockLayout{}, threads);
}

double DescriptorCodec::step_for(const Descriptors& sample, Rate rate, BlockLayout layout,
                                 unsigned threads) const {
  const Rows rows = validate_rows(*model_, sample);
  Rate::validate(rate.bytes_per_vector, std::nullopt);
  require(rows.size() > 0, "the sample needs at least one row");
  const std::size_t block_rows = layout.block_rows ? layout.block_rows : rows.size();
  std::vector<Rows> segments;
  std::size_t framing_bytes = 0;
  for (std::size_t first = 0; first < rows.size(); first += block_rows) {
    const Rows block = rows.slice(first, first + std::min(block_rows, rows.size() - first));
    std::ranges::move(codec::split_into_segments(block), std::back_inserter(segments));
    framing_bytes += count_framing_bytes(*model_, block.size()) + layout.block_overhead;
  }
  const SizeLimit limit(*model_, rows, rate, framing_bytes);
  const CodedSegments coded =
      codec::encode_at_fitting_step(*model_, rows, segments, limit.get_payload_budget(), threads);
  limit.validate(coded);
  return std::clamp(coded[0].header.step.size(), kMinStep, kMaxStep);
}

std::size_t DescriptorCodec::count(std::span<const std::uint8_t> blob) const {
  return Blob(*model_, blob).segmentation.row_count;
}

void DescriptorCodec::decode(std::span<const std::uint8_t> bytes, MatrixView<float> out,
                             unsigned threads) const {
  const Blob blob(*model_, bytes);
  require_shape("the output", out, blob.segmentation.row_count, n_features());
  decode_blob(*model_, blob, threads, [&](std::size_t first, std::span<float*> outputs) {
    for (float*& output : outputs) output = out.row(first++);
    return true;
  });
}

void DescriptorCodec::decode(std::span<const std::uint8_t> bytes,
                             std::span<const std::int64_t> rows, MatrixView<float> out,
                             unsigned threads) const {
  const Blob blob(*model_, bytes);
  require_shape("the output", out, rows.size(), n_features());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    require(static_cast<std::size_t>(rows[i]) < blob.segmentation.row_count, "row ", rows[i],
            " is outside the blob's ", blob.segmentation.row_count);
    require(i == 0 || rows[i - 1] < rows[i], "rows must be ascending and distinct");
  }
  decode_blob(*model_, blob, threads, [&](std::size_t first, std::span<float*> outputs) {
    const auto count_rows_before = [&](std::size_t row) {
      return static_cast<std::size_t>(
          std::ranges::lower_bound(rows, static_cast<std::int64_t>(row)) - rows.begin());
    };
    const std::size_t begin = count_rows_before(first),
                      end = count_rows_before(first + outputs.size());
    for (std::size_t i = begin; i < end; ++i)
      outputs[static_cast<std::size_t>(rows[i]) - first] = out.row(i);
    return begin < end;
  });
}

void codec::BlockDecoder::decode(const DescriptorCodec& codec, std::span<const std::uint8_t> bytes,
                                 std::span<float* const> out,
                                 std::span<const std::uint8_t> seek_table,
                                 SeekTableWriter* seek_writer) {
  const Model& model = *codec.model_;
  const Blob blob = read_block_blob(model, bytes, out.size());
  for (const auto& [header, codes] : blob.segments)
    decode_segment(model.entropy_model, model.tables, header, codes, out, seek_table, seek_writer);
}

std::vector<std::uint8_t> codec::BlockDecoder::erase_rows(const DescriptorCodec& codec,
                                                          std::span<const std::uint8_t> bytes,
                                                          std::span<const std::uint8_t> is_kept) {
  const Model& model = *codec.model_;
  const Blob blob = read_block_blob(model, bytes, is_kept.size());
  CodedSegments segments;
  for (const auto& [header, codes] : blob.segments) {
    QuantizedSegment segment =
        read_quantized_segment(model.entropy_model, model.tables, header, codes, is_kept.size());
    for (std::size_t row = 0; row < is_kept.size(); ++row) {
      if (is_kept[row]) continue;
      if (header.flags & SegmentHeader::kClustered) segment.plan.clusters[row] = 0;
      segment.plan.modes[row] = 0;  // The smallest scale, at which zeros are cheapest.
      std::fill_n(&segment.indices[row * model.n_features()], model.n_features(), 0);
    }
    segments.push_back({header, write_quantized_segment(model.entropy_model, model.tables, header,
                                                        std::move(segment))});
  }
  return write_blob(model, is_kept.size(), segments);
}

}  // namespace featpress
