// Each row should be coded once. Within a segment, a pilot of a few rows predicts the size at any
// step. Across segments, a sample predicts the step for most of them, and the remaining segments
// receive the budget that is then left.
#include "codec/entropy/rate_control.hpp"

#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#include "base/random.hpp"
#include "featpress/errors.hpp"
#include "support/sampling.hpp"
#include "support/threads.hpp"

namespace featpress::codec {
namespace {

/// A search ends once at most this fraction of the budget is unused.
constexpr double kSegmentTolerance = 0.014, kTolerance = 0.003;
/// Smaller segments cost less to code twice than to predict.
constexpr std::size_t kMinPilotedRows = 768;
/// Segments whose steps differ by more than this are coded again, at one step.
constexpr int kMaxStepRange = Step::kPerOctave / 3;

/// The bytes saved per increment of a step's index. Weak coefficients save less than a bit per
/// octave.
double compute_slope(const CodeSize& size) {
  return 0.95 * (size.coefficient_count + 1) / 8 / Step::kPerOctave;
}

CodeSize measure_size(std::span<const CodedSegment> segments) {
  CodeSize size{static_cast<double>(count_payload_bytes(segments)), 0};
  for (const CodedSegment& segment : segments)
    size.coefficient_count += static_cast<double>(segment.coefficient_count);
  return size;
}

/// The median root mean square distance from the model's center.
double estimate_deviation(const MixtureModel& mixture, const Rows& rows) {
  std::vector<double> deviations;
  for (const std::size_t row : sample_stratified(rows.size(), 9, 0)) {
    double sum = 0;
    for (std::size_t j = 0; j < rows.n_features(); ++j) {
      const double difference = rows.at(row, j) - mixture.clusters().center[j];
      sum += difference * difference;
    }
    deviations.push_back(
        std::isfinite(sum) ? std::sqrt(sum / static_cast<double>(rows.n_features())) : 0);
  }
  std::ranges::sort(deviations);
  return deviations[deviations.size() / 2];
}

CodedSegment encode_segment(const Model& model, const Rows& rows, Step root_step, Step step) {
  return SegmentEncoder(model.entropy_model, rows, root_step).encode(model.tables, step);
}

CodedSegments encode_segments(const Model& model, std::span<const Rows> segments, Step root_step,
                              Step step, unsigned threads) {
  CodedSegments coded(segments.size());
  parallel_for(segments.size(), 1, threads, [&](std::size_t i, std::size_t) {
    coded[i] = encode_segment(model, segments[i], root_step, step);
  });
  return coded;
}

class RateController {
 public:
  RateController(const Model& model, const Rows& rows, std::size_t budget, unsigned threads)
      : model_(model), rows_(rows), budget_(static_cast<double>(budget)), threads_(threads) {
    const EntropyModel& entropy_model = model.entropy_model;
    const auto n_features = static_cast<double>(rows.n_features());
    const double unit = std::ldexp(1.0, entropy_model.mixture().exponent());
    const double deviation = estimate_deviation(entropy_model.mixture(), rows);
    const double bits = 8 * budget_ / static_cast<double>(rows.size());
    // The size is discontinuous at the root step, so that is moved away from the search.
    root_step_ = Step::from_index(entropy_model.is_clustered(bits)
                                      ? entropy_model.root_step().index + 2 * Step::kPerOctave
                                      : Step::kFinest);
    finest_step_ = Step::from_size(std::max(deviation, unit) * std::sqrt(n_features) * 0x1p-19);
    // The model does not describe rows on another scale, so they count as white noise.
    step_ = std::max(deviation > 8 * unit
                         ? Step::from_size(4 * deviation * std::exp2(-bits / n_features))
                         : entropy_model.predict_step(bits),
                     finest_step_);
  }

  /// Codes each segment once, if the predictions hold.
  CodedSegments encode_within_budget() {
    const std::vector<Rows> segments = split_into_segments(rows_);
    if (segments.size() == 1) return {fill_segment(rows_, budget_)};
    if (std::optional<CodedSegments> coded = encode_in_waves(segments)) return std::move(*coded);
    return search_common_step(segments, root_step_);
  }

  CodedSegments encode_at_fitting_step(std::span<const Rows> segments) {
    if (rows_.size() >= kMinPilotedRows) predict_step_from_sample(segments, budget_);
    return search_common_step(segments, model_.entropy_model.root_step());
  }

 private:
  /// Newton's method inside a bracket, from step_. Each trial that fits is at a finer step than the
  /// previous one that fitted, and the last trial is at the coarsest step if none fits.
  void search_step(double budget, double tolerance,
                   const std::function<CodeSize(Step)>& run_trial) const {
    std::optional<int> fitting;
    int too_fine = finest_step_.index - 1;
    Step step = step_;
    for (int round = 0;; ++round) {
      CodeSize size{};
      try {
        size = run_trial(step);
      } catch (const OutlierError&) {
        if (fitting) return;  // An outlier allows no finer step.
        throw;
      }
      // At high rates a fraction of the bytes is worth more error, so it counts 2 bits per value.
      const double slack = std::max(tolerance * std::min(budget, size.coefficient_count / 4), 2.0);
      if (size.bytes <= budget) {
        fitting = step.index;
        if (size.bytes >= budget - slack) return;
      } else {
        too_fine = step.index;
      }
      const int upper = fitting.value_or(Step::kCoarsest + 1);
      if (upper - too_fine <= 1 || (fitting && round >= 12)) return;

      const double max_move = Step::kPerOctave * std::exp2(std::max(1, round - 3));
      double move =
          std::clamp((size.bytes - budget + slack / 3) / compute_slope(size), -max_move, max_move);
      // The slope is wrong where codes are mostly headers or zeros, so a slow search accelerates.
      if (round > 2) move = std::copysign(std::max(std::abs(move), std::exp2(round - 3)), move);
      const double next = step.index + move;
      const bool is_bracketed = fitting && too_fine >= finest_step_.index;
      const bool should_bisect = is_bracketed && (round > 3 || next <= too_fine || next >= upper);
      step = Step::from_index(should_bisect ? (too_fine + upper) / 2.0 - 0.25
                                            : std::clamp<double>(next, too_fine + 1, upper - 1));
    }
  }

  /// Returns the best result of encode(step) that search_step() finds.
  CodedSegments search_codes(double budget, double tolerance,
                             const std::function<CodedSegments(Step)>& encode) const {
    CodedSegments best;
    search_step(budget, tolerance, [&](Step step) {
      CodedSegments coded = encode(step);
      const CodeSize size = measure_size(coded);
      if (size.bytes <= budget || step.index == Step::kCoarsest) best = std::move(coded);
      return size;
    });
    return best;
  }

  CodedSegments search_common_step(std::span<const Rows> segments, Step root_step) const {
    return search_codes(budget_, kTolerance, [&](Step step) {
      return encode_segments(model_, segments, root_step, step, threads_);
    });
  }

  /// Sets step_ to where the encoder's predicted size, less a safety `margin`, equals `target`.
  void predict_step(SegmentEncoder& encoder, double target, double margin) {
    constexpr double kWindow = 0.03;
    double index = step_.index;
    search_step(target * (1 + kWindow / 3), kWindow, [&](Step step) {
      const CodeSize size = encoder.predict_size(model_.tables, step);
      // The prediction's error is proportional to the size only up to about one bit per
      // coefficient.
      const double excess =
          size.bytes - target + margin * std::min(target, size.coefficient_count / 7);
      index = step.index + std::clamp(excess / compute_slope(size), -8.0, 8.0);
      return size;
    });
    step_ = std::max(Step::from_index(index), finest_step_);
  }

  /// Sets step_ to where a sample of `segments` predicts that they fill `budget`.
  void predict_step_from_sample(std::span<const Rows> segments, double budget) {
    std::vector<std::size_t> row_indices;
    std::size_t row_count = 0;
    for (const Rows& segment : segments) {
      row_count += segment.size();
      budget -= get_payload_overhead(segment.size());
    }
    const std::size_t sample_count =
        std::clamp<std::size_t>(row_count / 48, 384, get_max_segment_rows(rows_.n_features()));
    const Rows* segment = segments.data();
    std::size_t segment_start = 0;
    for (const std::size_t row : sample_stratified(row_count, sample_count, 0)) {
      while (row >= segment_start + segment->size()) segment_start += (segment++)->size();
      row_indices.push_back(segment->first_row() - rows_.first_row() + row - segment_start);
    }
    SegmentEncoder encoder(model_.entropy_model, rows_.gather(row_indices), root_step_);
    predict_step(encoder,
                 budget * static_cast<double>(row_indices.size()) / static_cast<double>(row_count),
                 0);
  }

  CodedSegment fill_segment(const Rows& rows, double budget) {
    SegmentEncoder encoder(model_.entropy_model, rows, root_step_);
    if (rows.size() >= kMinPilotedRows)
      predict_step(encoder, budget - get_payload_overhead(rows.size()), 0.45 * kSegmentTolerance);
    CodedSegments coded = search_codes(budget, kSegmentTolerance, [&](Step step) {
      CodedSegments trial(1);
      trial[0] = encoder.encode(model_.tables, step);
      return trial;
    });
    return std::move(coded[0]);
  }

  /// Each wave codes three quarters of the remaining segments, in a scrambled order so that no
  /// region of the rows absorbs all prediction errors. Returns nothing if the steps diverge.
  std::optional<CodedSegments> encode_in_waves(std::span<const Rows> segments) {
    std::vector<std::size_t> order(segments.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, Random::mix);
    std::vector<Rows> scrambled;
    scrambled.reserve(order.size());
    for (const std::size_t i : order) scrambled.push_back(segments[i]);

    CodedSegments coded(segments.size());
    std::optional<Step> first_step;
    double budget = budget_;
    for (std::size_t done = 0; done < order.size();) {
      const std::span remaining = std::span(scrambled).subspan(done);
      CodedSegments wave;
      if (remaining.size() == 1) {
        wave.push_back(fill_segment(remaining[0], budget));
      } else {
        predict_step_from_sample(remaining, budget);
        wave = encode_segments(model_, remaining.first(remaining.size() * 3 / 4), root_step_, step_,
                               threads_);
      }
      const Step step = wave[0].header.step;
      if (!first_step) first_step = step;
      budget -= static_cast<double>(count_payload_bytes(wave));
      if (budget < 0 || std::abs(step.index - first_step->index) > kMaxStepRange) {
        step_ = *first_step;
        return std::nullopt;
      }
      for (CodedSegment& segment : wave) coded[order[done++]] = std::move(segment);
    }
    return coded;
  }

  const Model& model_;
  const Rows& rows_;
  double budget_;
  unsigned threads_;
  Step root_step_;
  Step finest_step_;  ///< Finer steps gain nothing in float32.
  Step step_;         ///< The current estimate.
};

}  // namespace

std::vector<Rows> split_into_segments(const Rows& rows) {
  const Segmentation segmentation(rows.size(), rows.n_features());
  std::vector<Rows> segments;
  segments.reserve(segmentation.count);
  for (std::size_t i = 0; i < segmentation.count; ++i)
    segments.push_back(
        rows.slice(segmentation.get_first_row(i), segmentation.get_first_row(i + 1)));
  return segments;
}

std::size_t count_payload_bytes(std::span<const CodedSegment> segments) {
  std::size_t size = 0;
  for (const CodedSegment& segment : segments) size += segment.payload.size();
  return size;
}

CodedSegments encode_at_step(const Model& model, std::span<const Rows> segments, Step step,
                             unsigned threads) {
  return encode_segments(model, segments, model.entropy_model.root_step(), step, threads);
}

CodedSegments encode_within_budget(const Model& model, const Rows& rows, std::size_t budget,
                                   unsigned threads) {
  return RateController(model, rows, budget, threads).encode_within_budget();
}

CodedSegments encode_at_fitting_step(const Model& model, const Rows& rows,
                                     std::span<const Rows> segments, std::size_t budget,
                                     unsigned threads) {
  return RateController(model, rows, budget, threads).encode_at_fitting_step(segments);
}

}  // namespace featpress::codec
