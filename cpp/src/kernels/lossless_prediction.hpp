// The predictive coder of byte symbols, with one row in each lane. Results are exact integers, the
// same on every instruction set. docs/formats/lossless.md defines them, and they must never change.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/lossless_rans.hpp"

namespace featpress::kernels::lossless {

/// Each coded column yields this many int16 features for the predictors of later columns.
constexpr std::size_t kFeaturesPerColumn = 4;
/// Symbol boundaries and predicted means are positions in [-kMaxPosition, kMaxPosition].
constexpr int kMaxPosition = 4095;
/// A level is a logarithmic inverse scale, with 256 units per octave.
constexpr int kMaxLevel = 2047;
/// A distribution is piecewise linear over the standardized residuals [0, kCellCount · kCellWidth].
constexpr int kCellCount = 63, kCellWidth = 64, kResidualOrigin = 2048;
constexpr int kKnotCount = kCellCount + 1;
/// The last knot of every distribution. A unit is 8 slots, and the remaining unit is the escape.
constexpr int kTotalMass = 4095;
constexpr int kSymbolProbabilityBits = 15;

/// Contributes floor(features[feature_index] · weight / 2¹⁶) to a sum.
struct Term {
  std::uint16_t feature_index;
  std::int16_t weight;
};

/// The sum of `bias` and the terms, modulo 2¹⁶.
struct Predictor {
  const Term* terms;
  std::uint32_t term_count;
  std::int16_t bias;
};

struct PredictionTables {
  std::size_t column_count;
  bool has_row_maximum;            ///< Column 0 is an upper bound of the other columns.
  const Predictor* predictors;     ///< (column_count, 2): for the mean and for the level.
  const std::int16_t* boundaries;  ///< (257): symbol x covers [boundaries[x], boundaries[x + 1]).
  /// [position + kMaxPosition + 1]: the symbol that covers it. Three bytes of padding follow.
  const std::uint8_t* symbols_by_position;
  /// A context is mean_bin · (level_threshold_count + 1) + level_bin.
  const std::int16_t *mean_thresholds, *level_thresholds;
  std::size_t mean_threshold_count, level_threshold_count;
  const std::uint16_t* knots;  ///< (contexts, kKnotCount): cumulative masses, and one of padding.
  /// (contexts, kTotalMass + 1): the cell of each unit of mass. Three bytes of padding follow.
  const std::uint8_t* cells;
};

/// Up to kLaneCount rows, transposed.
struct RowGroup {
  std::size_t row_count;
  std::uint8_t* symbols;   ///< (column_count, kLaneCount).
  std::int16_t* features;  ///< Scratch: (column_count · kFeaturesPerColumn, kLaneCount).
};

struct PredictionKernels {
  /// Transposes group.row_count contiguous `rows` into group.symbols, after their maxima if the
  /// tables have those. The other lanes keep their symbols.
  void (*load_rows)(const PredictionTables& tables, const std::uint8_t* rows,
                    const RowGroup& group);
  /// The inverse.
  void (*store_rows)(const PredictionTables& tables, const RowGroup& group, std::uint8_t* rows);
  /// Writes each symbol's packed interval to `intervals` (column_count, kLaneCount). Symbols of
  /// frequency zero are also written to `escapes`; returns how many.
  std::size_t (*compute_intervals)(const PredictionTables& tables, const RowGroup& group,
                                   std::uint32_t* intervals, std::uint8_t* escapes);
  /// Fills group.symbols, and advances `escapes`. Returns false if words or escapes run out.
  bool (*decode_group)(const PredictionTables& tables, const RowGroup& group, RansStack& stack,
                       const std::uint8_t*& escapes, const std::uint8_t* escapes_end);

  static const PredictionKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels::lossless
