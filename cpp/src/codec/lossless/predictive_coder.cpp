#include "codec/lossless/predictive_coder.hpp"

#include <algorithm>

#include "base/buffer.hpp"
#include "codec/lossless/rans_stream.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress::lossless {

using namespace kernels::lossless;

namespace {

/// Gathers read four bytes at a time.
constexpr std::size_t kTablePadding = 3;

/// The transposed symbols of kLaneCount rows, and their features.
class GroupBuffers {
 public:
  explicit GroupBuffers(std::size_t column_count)
      : symbols_(column_count * kLaneCount, 0),
        features_(column_count * kFeaturesPerColumn * kLaneCount) {}

  RowGroup get_group(std::size_t row_count) {
    return {row_count, symbols_.data(), features_.data()};
  }

 private:
  Buffer<std::uint8_t> symbols_;
  Buffer<std::int16_t> features_;
};

}  // namespace

PredictiveCoder::PredictiveCoder(PredictiveModel model)
    : model_(std::move(model)), n_features_(model_.predictors.size() / 2 - model_.has_row_maximum) {
  for (const SparsePredictor& predictor : model_.predictors)
    predictors_.push_back(predictor.get_view());
  for (std::size_t symbol = 0; symbol < 255; ++symbol) {
    const auto end = static_cast<std::size_t>(model_.boundaries[symbol + 1] + kMaxPosition + 1);
    symbols_by_position_.resize(end, static_cast<std::uint8_t>(symbol));
  }
  symbols_by_position_.resize(2 * (kMaxPosition + 1) + kTablePadding, 255);
  const ResidualDistributions& distributions = model_.distributions;
  for (std::size_t context = 0; context < distributions.get_context_count(); ++context) {
    knots_.push_back(0);
    for (std::uint8_t cell = 0; cell < kCellCount; ++cell) {
      const std::uint16_t mass = distributions.masses[context * kCellCount + cell];
      knots_.push_back(static_cast<std::uint16_t>(knots_.back() + mass));
      cells_.insert(cells_.end(), mass, cell);
    }
    cells_.push_back(0);  // For the escape.
  }
  knots_.push_back(0);
  cells_.resize(cells_.size() + kTablePadding);
  tables_ = {.column_count = predictors_.size() / 2,
             .has_row_maximum = model_.has_row_maximum,
             .predictors = predictors_.data(),
             .boundaries = model_.boundaries.data(),
             .symbols_by_position = symbols_by_position_.data(),
             .mean_thresholds = distributions.mean_thresholds.data(),
             .level_thresholds = distributions.level_thresholds.data(),
             .mean_threshold_count = distributions.mean_thresholds.size(),
             .level_threshold_count = distributions.level_thresholds.size(),
             .knots = knots_.data(),
             .cells = cells_.data()};
}

void PredictiveCoder::encode(Bytes symbols, ByteWriter& writer) const {
  const auto& prediction = kernels::active<PredictionKernels>();
  const std::size_t row_count = symbols.size() / n_features_;
  const std::size_t step_count = ceil_div(row_count, kLaneCount) * tables_.column_count;
  GroupBuffers buffers(tables_.column_count);
  Buffer<std::uint32_t> intervals(step_count * kLaneCount);
  Buffer<std::uint8_t> escapes(row_count * tables_.column_count);
  std::size_t escape_count = 0;
  for (std::size_t first = 0; first < row_count; first += kLaneCount) {
    const RowGroup group = buffers.get_group(std::min(kLaneCount, row_count - first));
    const std::uint8_t* rows = &symbols[first * n_features_];
    prediction.load_rows(tables_, rows, group);
    escape_count += prediction.compute_intervals(
        tables_, group, &intervals[first * tables_.column_count], escapes.data() + escape_count);
    poll_interrupt();
  }
  RansStream stream(std::min(kLaneCount, row_count), intervals.size());
  kernels::active<RansKernels>().push_intervals(intervals.data(), step_count,
                                                kSymbolProbabilityBits, stream.stack);
  writer.put_varint(escape_count);
  writer.put_array(escapes.data(), escape_count);
  stream.write(writer);
}

void PredictiveCoder::decode(ByteReader& reader, MutableBytes symbols) const {
  const auto& prediction = kernels::active<PredictionKernels>();
  const std::size_t row_count = symbols.size() / n_features_;
  const Bytes escapes = reader.take(reader.get_varint());
  const std::uint8_t* next_escape = escapes.data();
  const std::uint8_t* escapes_end = escapes.data() + escapes.size();
  RansStream stream(std::min(kLaneCount, row_count), reader);
  GroupBuffers buffers(tables_.column_count);
  for (std::size_t first = 0; first < row_count; first += kLaneCount) {
    const RowGroup group = buffers.get_group(std::min(kLaneCount, row_count - first));
    require_format(prediction.decode_group(tables_, group, stream.stack, next_escape, escapes_end),
                   kCorruptData, "a block ends before its last row");
    prediction.store_rows(tables_, group, &symbols[first * n_features_]);
    poll_interrupt();
  }
  require_format(next_escape == escapes_end, kCorruptData, "a block has unused escapes");
  stream.require_end();
}

}  // namespace featpress::lossless
