// Finds the steps at which rows fill a number of bytes. A budget counts the segments' payloads
// only.
#pragma once

#include <span>
#include <vector>

#include "codec/entropy/model.hpp"
#include "codec/entropy/segment_encoder.hpp"

namespace featpress::codec {

/// Splits rows into the fewest segments, of nearly equal size.
struct Segmentation {
  Segmentation(std::size_t row_count, std::size_t n_features)
      : row_count(row_count),
        count(row_count ? (row_count - 1) / get_max_segment_rows(n_features) + 1 : 0) {}

  std::size_t get_first_row(std::size_t segment) const {
    return static_cast<std::size_t>(__uint128_t{segment} * row_count / count);
  }
  std::size_t get_row_count(std::size_t segment) const {
    return get_first_row(segment + 1) - get_first_row(segment);
  }

  std::size_t row_count, count;
};

using CodedSegments = std::vector<CodedSegment>;

std::vector<Rows> split_into_segments(const Rows& rows);
std::size_t count_payload_bytes(std::span<const CodedSegment> segments);

CodedSegments encode_at_step(const Model& model, std::span<const Rows> segments, Step step,
                             unsigned threads);

/// The segments of `rows`, which must not be empty, just within `budget` and at nearly equal steps.
/// If no step fits, those of the coarsest.
CodedSegments encode_within_budget(const Model& model, const Rows& rows, std::size_t budget,
                                   unsigned threads);

/// encode_at_step() at nearly the finest step that stays within `budget`, or if there is none, at
/// the coarsest. `segments` partition `rows`.
CodedSegments encode_at_fitting_step(const Model& model, const Rows& rows,
                                     std::span<const Rows> segments, std::size_t budget,
                                     unsigned threads);

}  // namespace featpress::codec
