// Prepares rows for a lossy codec that has one step size and float32 precision:
//
//   coded value = source value / row scale - column offset,   except for exact columns and cells.
//
// The rule is fitted on a sample, and holds for any later row. It leaves ordinary rows unchanged.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "archive/directory.hpp"
#include "base/buffer.hpp"
#include "featpress/matrix_view.hpp"

namespace featpress::archive {

/// A row's scale is 2^(exponent / kExponentsPerOctave).
inline constexpr int kExponentsPerOctave = 4;
inline constexpr int kMaxExponent = 1000 * kExponentsPerOctave;
/// Marks a row whose values, other than exact ones, are all 0. It is not passed to the codec.
inline constexpr std::int16_t kZeroRow = std::numeric_limits<std::int16_t>::min();

double compute_scale(int exponent);

/// A block of rows after Conditioning::apply().
struct ConditionedRows {
  std::vector<std::int16_t> exponents;     ///< One per row.
  std::vector<std::uint8_t> has_norm;      ///< Per row: 1 if its length is the layout's norm.
  std::vector<std::uint32_t> exact_cells;  ///< Ascending row-major indices.
  Buffer<float> values;                    ///< The rows that are not kZeroRow, row-major.
};

struct Conditioning {
  /// Fits the rule to `sample`, which holds whole rows in their original order.
  ///
  /// `step` is the step size that the user asked for, which must then hold for every row, so no
  /// row is scaled down; or 0. `allow_offsets` is false if the codec was fitted on other rows.
  static Conditioning fit(const RowLayout& layout, ByteSpan sample, double step,
                          bool allow_offsets);

  /// Conditions `rows`, which are finite. Cells that float32 cannot hold to a small fraction of
  /// `step` become exact; pass 0 if the step size is not known yet.
  ConditionedRows apply(const RowLayout& layout, ByteSpan rows, double step) const;

  /// Converts one row to `values`, and sets its exact columns and outlier cells to 0.
  /// Appends the outliers' column indices to `outliers`. Returns the norm that decides the row's
  /// scale, which is 0 if all its other values are.
  double load_row(ElementType type, const std::uint8_t* row, std::span<double> values,
                  std::vector<std::uint32_t>& outliers) const;

  // What the decoder needs.
  std::vector<std::uint32_t> exact_columns;  ///< Ascending.
  std::vector<double> centers;  ///< Per column: its median if far from 0 for its spread, else 0.
  bool has_offsets = false;     ///< Whether `centers` are subtracted.

  // What only the encoder needs.
  /// A cell further than this from its center is exact, unless its whole row is large.
  double outlier_limit = std::numeric_limits<double>::infinity();
  double reference_norm = 1;  ///< The norm that scaled rows get.
  double min_norm = 0;        ///< Rows with a norm from min_norm to max_norm are not scaled.
  double max_norm = std::numeric_limits<double>::infinity();
};

}  // namespace featpress::archive
