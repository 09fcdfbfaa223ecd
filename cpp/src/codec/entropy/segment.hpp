// A segment is a few thousand rows that are coded together at one step. Each row's cluster and mode
// come first. The coefficients follow with the rows sorted by cluster, so that both sides apply one
// transform to many rows at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buckets.hpp"
#include "codec/entropy/entropy_model.hpp"
#include "codec/entropy/tables.hpp"

namespace featpress::codec {

class SeekTableWriter;

struct SegmentHeader {
  enum Flag : std::uint8_t {
    kClustered = 1,    ///< Rows have cluster ids; otherwise all use the root.
    kNonnegative = 2,  ///< No value is below 0.
    kByteRange = 4,    ///< No value is above 255.
    kAllFlags = 7,
  };

  Step step;
  std::uint8_t flags = 0;
};

/// Enough rows to give each transform a batch, in 4 MB of coefficients.
constexpr std::size_t get_max_segment_rows(std::size_t n_features) {
  return std::clamp<std::size_t>((1 << 20) / n_features, 1024, 8192);
}

/// A coder state costs three bytes, so small segments have few.
constexpr std::size_t get_lane_count(std::size_t row_count) {
  return std::min(1 + row_count / 64, kernels::kMaxLanes);
}

/// The mean bytes of a payload that carry no information: the escape count and the initial states.
constexpr double get_payload_overhead(std::size_t row_count) {
  return static_cast<double>(1 + 3 * get_lane_count(row_count));
}

/// What both sides know of a segment's rows before their coefficients.
class SegmentPlan {
 public:
  SegmentPlan(const EntropyModel& model, std::size_t row_count);

  std::size_t lane_count() const { return get_lane_count(clusters.size()); }
  std::size_t rows_per_group() const {
    return lane_count() *
           (lane_count() > kernels::kMaxScalarLanes ? 1 : kernels::kMaxLanes / lane_count());
  }
  std::size_t group_count() const { return ceil_div(clusters.size(), rows_per_group()); }

  void sort_by_cluster() { sorted = {clusters, model_.mixture().root_index() + 1}; }

  /// The indices of the rows in one group, which are consecutive in the sorted order.
  std::span<const std::uint32_t> get_group_rows(std::size_t group_index) const {
    const std::size_t first = group_index * rows_per_group();
    return {&sorted.order[first], std::min(rows_per_group(), clusters.size() - first)};
  }

  /// The contexts of up to kMaxLanes rows, and storage for their values and indices. The result is
  /// valid until the next call.
  kernels::LaneGroup make_group(std::span<const std::uint32_t> rows, Step step);

  Buffer<std::uint16_t> clusters;
  Buffer<std::uint8_t> modes;
  Buckets<std::uint32_t> sorted;

 private:
  const EntropyModel& model_;
  kernels::LaneSettings settings_{};
  Buffer<std::int32_t> contexts_, indices_;
  Buffer<float> values_;
};

/// A segment without its entropy code. Each row decodes from its own entries and its position.
struct QuantizedSegment {
  SegmentPlan plan;
  std::vector<std::int32_t> indices;  ///< [row][n_features], in the form of LaneGroup::indices.
};

/// Undoes only the entropy code of `row_count` rows. Throws FormatError if it detects corruption.
QuantizedSegment read_quantized_segment(const EntropyModel& model, const CodingTables& tables,
                                        SegmentHeader header, std::span<const std::uint8_t> payload,
                                        std::size_t row_count);

/// The inverse of read_quantized_segment(): returns the payload.
std::vector<std::uint8_t> write_quantized_segment(const EntropyModel& model,
                                                  const CodingTables& tables, SegmentHeader header,
                                                  QuantizedSegment segment);

/// Writes each row whose pointer in `out` is not null. Throws FormatError if it detects corruption.
/// `seek_table`, if not empty, is what `seek_writer` recorded when all rows were decoded.
void decode_segment(const EntropyModel& model, const CodingTables& tables, SegmentHeader header,
                    std::span<const std::uint8_t> payload, std::span<float* const> out,
                    std::span<const std::uint8_t> seek_table = {},
                    SeekTableWriter* seek_writer = nullptr);

}  // namespace featpress::codec
