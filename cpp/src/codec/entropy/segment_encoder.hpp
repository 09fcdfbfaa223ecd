#pragma once

#include <functional>
#include <optional>

#include "codec/entropy/segment.hpp"

namespace featpress::codec {

struct CodedSegment {
  SegmentHeader header;
  std::vector<std::uint8_t> payload;
  /// The number of coded coefficients. Halving the step costs about one bit for each.
  std::size_t coefficient_count = 0;
  /// The approximate bits of the rows that their clusters do not describe.
  std::size_t unmodeled_bits = 0;
};

struct CodeSize {
  double bytes, coefficient_count;
};

/// Codes one segment at any number of steps. Clusters and coefficients are recomputed only when the
/// step has changed by about an octave, so later trials cost a third of the first.
class SegmentEncoder {
 public:
  using Observer = std::function<void(const kernels::LaneGroup&, float scale)>;

  /// From `root_step` up, every row uses the root.
  SegmentEncoder(const EntropyModel& model, const Rows& rows, Step root_step);

  /// `observer` receives each quantized group, and the factor from its values to half steps.
  CodedSegment encode(const CodingTables& tables, Step step, const Observer& observer = {});

  /// The payload's size without get_payload_overhead(), to about 0.3%, from coding a pilot of a few
  /// hundred rows. Later calls at nearby steps keep this call's modes, and need the same `tables`.
  CodeSize predict_size(const CodingTables& tables, Step step);

  std::span<const std::uint8_t> modes() const { return plan_.modes; }

 private:
  struct Pilot {
    Step step;
    std::vector<std::uint32_t> positions;  ///< In the sorted order.
  };

  float prepare(const CodingTables& tables, Step step);
  void transform_rows(Step step, bool is_clustered);
  void choose_modes(const Alphabet& modes, Step step, float scale);
  std::vector<std::uint32_t> sample_pilot() const;
  std::size_t encode_group(const CodingTables& tables, const kernels::LaneGroup& group,
                           MatrixView<const float> coefficients, float scale,
                           kernels::RansCoder& coder);
  [[noreturn]] void reject_row(std::size_t row, Step step) const;
  MatrixView<float> get_sorted_coefficients(std::size_t first, std::size_t count);

  const EntropyModel& model_;
  Rows rows_;
  Step root_step_;
  SegmentPlan plan_;
  std::optional<SegmentHeader> transformed_;  ///< The coefficients are in halves of its step.
  std::optional<Pilot> pilot_;
  Buffer<float> coefficients_;
  Buffer<float> costs_;  ///< Each sorted row's Lagrangian cost under its model, in nats.
  Buffer<std::int32_t> words_, escapes_;
};

}  // namespace featpress::codec
