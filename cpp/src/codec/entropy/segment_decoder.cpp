#include <cstring>
#include <limits>
#include <utility>

#include "codec/entropy/seek_table.hpp"
#include "codec/entropy/segment.hpp"
#include "support/bytes.hpp"
#include "support/checks.hpp"

namespace featpress::codec {
namespace {

using kernels::kCoderPadding;
using kernels::kMaxLanes;

/// Rows whose coefficients wait in the cache for their transforms.
constexpr std::size_t kWindowRows = mixture::Transform::kMaxRows;

void require_intact(bool ok) {
  require_format(ok, "the codes are corrupt: they do not end where their rows do");
}

/// A payload in the form that the kernels read.
class PayloadReader {
 public:
  PayloadReader(std::span<const std::uint8_t> payload, std::size_t lanes) {
    ByteReader reader(payload, "blob");
    const std::uint64_t escape_count = reader.get_varint();
    require_intact(escape_count <= reader.remaining());
    escapes_.assign(escape_count + 2 * kCoderPadding, 0);
    for (std::size_t i = 0; i < escape_count; ++i) {
      const auto zigzag = static_cast<std::uint32_t>(reader.get_varint());
      escapes_[kCoderPadding + i] = static_cast<std::int32_t>(zigzag >> 1 ^ -(zigzag & 1));
    }
    coder.lanes = lanes;
    std::ranges::fill(coder.states, kernels::kMinCoderState);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      coder.states[lane] = reader.get<std::int32_t>();
      require_intact(coder.states[lane] >= kernels::kMinCoderState);
    }
    const std::size_t word_count = reader.remaining() / 2;
    const std::uint8_t* const bytes = reader.take(word_count, 2).data();
    reader.require_end();
    words_.resize(word_count + 2 * kCoderPadding);
    std::int32_t* const words = std::fill_n(words_.data(), kCoderPadding, 0);
    for (std::size_t i = 0; i < word_count; ++i) {
      std::uint16_t word = 0;
      std::memcpy(&word, bytes + 2 * i, sizeof word);
      words[i] = word;
    }
    std::fill_n(words + word_count, kCoderPadding, 0);
    coder.words = words;
    coder.escapes = &escapes_[kCoderPadding];
    coder.word_count = static_cast<std::ptrdiff_t>(word_count);
    coder.escape_count = static_cast<std::ptrdiff_t>(escape_count);
  }

  void require_no_overrun() const {
    require_intact(coder.word_count >= 0 && coder.escape_count >= 0);
  }

  void require_end() const {
    require_intact(coder.word_count == 0 && coder.escape_count == 0 &&
                   std::ranges::count(coder.states, kernels::kMinCoderState) == kMaxLanes);
  }

  kernels::RansCoder coder;

 private:
  Buffer<std::int32_t> words_, escapes_;
};

kernels::Postprocessing make_postprocessing(const MixtureModel& mixture, const CodingTables& tables,
                                            SegmentHeader header) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const bool nonnegative = header.flags & SegmentHeader::kNonnegative;
  kernels::Postprocessing postprocessing{
      false,
      {},
      {},
      mixture.clusters().compander,
      {nonnegative ? 0 : -kLargest, header.flags & SegmentHeader::kByteRange ? 255 : kLargest}};
  // Past the coarsest band, the error no longer grows with the step.
  const Step curve_step =
      std::min(header.step, Step{tables.statistics().first_band.index + Step::kPerOctave / 2});
  for (std::size_t i = 0; i < kernels::kKnots; ++i) {
    postprocessing.knots[i] = static_cast<float>(kKnotSteps[i] * curve_step.size());
    postprocessing.weights[i] =
        kCurveUnit * tables.statistics().bands[tables.get_band(header.step)].curve[i];
    postprocessing.has_curve |= nonnegative && postprocessing.weights[i] != 0;
  }
  return postprocessing;
}

/// Takes coefficients in sorted order, and turns runs of one cluster back into rows. At most
/// `row_count` rows are requested.
class RowWindow {
 public:
  RowWindow(const MixtureModel& mixture, const CodingTables& tables, SegmentHeader header,
            std::size_t row_count)
      : mixture_(mixture),
        postprocessing_(make_postprocessing(mixture, tables, header)),
        half_step_(header.step.size() / 2),
        stride_(get_padded_length(mixture.n_features())),
        coefficients_((std::min(row_count, kWindowRows) + kMaxLanes) * stride_),
        centered_(std::min(row_count, kWindowRows) * stride_, 0.0f) {}

  void add(const kernels::LaneGroup& group, const SegmentPlan& plan, const std::uint32_t* rows,
           std::span<float* const> out) {
    if (std::none_of(rows, rows + group.lanes, [&](std::uint32_t row) { return out[row]; })) return;
    if (count_ + group.lanes > kWindowRows) flush();
    float* const first = &coefficients_[count_ * stride_];
    std::fill(group.values + group.depth * kMaxLanes, group.values + stride_ * kMaxLanes, 0.0f);
    kernels_.transpose({group.values, stride_, group.lanes, kMaxLanes}, first, stride_);
    for (std::size_t lane = 0; lane < group.lanes; ++lane) {
      if (!out[rows[lane]]) continue;
      float* const destination = &coefficients_[count_ * stride_];
      if (destination != first + lane * stride_)
        std::copy_n(first + lane * stride_, stride_, destination);
      clusters_[count_] = plan.clusters[rows[lane]];
      coded_lengths_[count_] = group.coded_lengths[lane];
      out_[count_++] = out[rows[lane]];
    }
  }

  void flush() {
    for (std::size_t begin = 0, end = 0; begin < count_; begin = end) {
      const std::size_t c = clusters_[begin];
      std::int32_t depth = 0;
      for (; end < count_ && clusters_[end] == c; ++end)
        depth = std::max(depth, coded_lengths_[end]);
      const MatrixView<float> run{&coefficients_[begin * stride_], end - begin,
                                  static_cast<std::size_t>(depth), stride_};
      const MatrixView<float> centered{centered_.data(), run.rows, mixture_.n_features(), stride_};
      mixture_.remove_gains(c, run);
      mixture_.get_inverse(c).apply(run, centered, half_step_,
                                    mixture_.get_inverse(clusters_[std::min(end, count_ - 1)]),
                                    words_);
      kernels_.postprocess(postprocessing_, centered, mixture_.get_mean(c), out_ + begin);
    }
    count_ = 0;
  }

 private:
  const MixtureModel& mixture_;
  const kernels::CoefficientKernels& kernels_ = kernels::active<kernels::CoefficientKernels>();
  kernels::Postprocessing postprocessing_;
  double half_step_;
  std::size_t stride_, count_ = 0;
  Buffer<float> coefficients_, centered_;
  Buffer<std::int32_t> words_;
  std::uint16_t clusters_[kWindowRows];
  std::int32_t coded_lengths_[kWindowRows];
  float* out_[kWindowRows];
};

/// Reads the rows' clusters and modes, which come first in a payload.
SegmentPlan read_plan(const EntropyModel& model, const CodingTables& tables, SegmentHeader header,
                      std::size_t row_count, PayloadReader& stream) {
  require_format(header.flags <= SegmentHeader::kAllFlags &&
                     header.step == Step::from_index(header.step.index),
                 "the codes are corrupt: their step or flags are out of range");
  SegmentPlan plan(model, row_count);
  const std::size_t lanes = plan.lane_count();
  const Alphabet& modes = tables.get_modes(header.step);
  for (std::size_t row = 0, lane = 0; row < row_count;
       ++row, lane = lane + 1 < lanes ? lane + 1 : 0) {
    plan.clusters[row] = header.flags & SegmentHeader::kClustered
                             ? model.cluster_id_alphabet().pop(lane, stream.coder)
                             : static_cast<std::uint16_t>(model.mixture().root_index());
    plan.modes[row] = static_cast<std::uint8_t>(modes.pop(lane, stream.coder));
    stream.require_no_overrun();
  }
  plan.sort_by_cluster();
  return plan;
}

}  // namespace

QuantizedSegment read_quantized_segment(const EntropyModel& model, const CodingTables& tables,
                                        SegmentHeader header, std::span<const std::uint8_t> payload,
                                        std::size_t row_count) {
  const std::size_t n_features = model.mixture().n_features();
  PayloadReader stream(payload, get_lane_count(row_count));
  stream.coder.keeps_indices = true;
  QuantizedSegment segment{read_plan(model, tables, header, row_count, stream),
                           std::vector<std::int32_t>(row_count * n_features)};
  for (std::size_t index = 0; index < segment.plan.group_count(); ++index) {
    const std::span rows = segment.plan.get_group_rows(index);
    const kernels::LaneGroup group = segment.plan.make_group(rows, header.step);
    kernels::active<kernels::RansKernels>().decode(tables.rans_tables(), group, stream.coder);
    stream.require_no_overrun();
    for (std::size_t lane = 0; lane < group.lanes; ++lane) {
      for (std::size_t k = 0; std::cmp_less(k, group.coded_lengths[lane]); ++k)
        segment.indices[rows[lane] * n_features + k] = group.indices[k * kMaxLanes + lane];
    }
  }
  stream.require_end();
  return segment;
}

void decode_segment(const EntropyModel& model, const CodingTables& tables, SegmentHeader header,
                    std::span<const std::uint8_t> payload, std::span<float* const> out,
                    std::span<const std::uint8_t> seek_table, SeekTableWriter* seek_writer) {
  PayloadReader stream(payload, get_lane_count(out.size()));
  SegmentPlan plan = read_plan(model, tables, header, out.size(), stream);
  RowWindow window(model.mixture(), tables, header,
                   out.size() - static_cast<std::size_t>(std::ranges::count(out, nullptr)));
  SeekTableReader seek_reader(seek_table);
  std::size_t index = 0;  // The group that the coder is at.
  for (std::size_t position = 0; position < out.size(); ++position) {
    if (!out[plan.sorted.order[position]]) continue;
    const std::size_t target = position / plan.rows_per_group();
    for (index = seek_reader.seek(index, target, stream.coder); index <= target; ++index) {
      if (seek_writer) seek_writer->add_group(index, plan.group_count(), stream.coder);
      const std::span rows = plan.get_group_rows(index);
      const kernels::LaneGroup group = plan.make_group(rows, header.step);
      kernels::active<kernels::RansKernels>().decode(tables.rans_tables(), group, stream.coder);
      stream.require_no_overrun();
      window.add(group, plan, rows.data(), out);
    }
    position = index * plan.rows_per_group() - 1;
  }
  if (index == plan.group_count()) stream.require_end();
  window.flush();
}

}  // namespace featpress::codec
