// Detects values that are not features: an id or timestamp column, and sentinel cells such as
// -9999. They would take most of a lossy code's bits, and set the scale of its model.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "featpress/matrix_view.hpp"

namespace featpress {

struct Outliers {
  struct Cell {
    std::size_t row, column;
  };

  std::vector<std::size_t> columns;  ///< Ascending.
  std::vector<Cell> cells;           ///< In row-major order, and in none of `columns`.
};

/// Finds the outliers of a finite `sample` whose rows are in their original order, in two passes
/// over it. Both tests look for a gap in magnitude, so they accept a smoothly decaying spectrum, a
/// few dominant dimensions and heavy tails. A sample of fewer than 16 rows has no outliers.
///
/// A column's spread is the range of the central 90% of its values. At most a quarter of the
/// columns are outliers: those with `column_ratio` times the spread of all others; 32 times if they
/// are integers beside fractions; or 8 times if they are sorted, or distinct integers.
///
/// Cells are outliers if they are 1,000 times further from their column's median than all other
/// cells. If they repeat a few values, 64 times suffices, or twice in columns of many values.
/// If they are most of the cells, they must repeat, be 64 times further, and be in such columns.
Outliers find_outliers(MatrixView<const float> sample, double column_ratio = 1000);

/// Throws OutlierError if `outliers`, found in `sample`, has any column or cell. The message names
/// them, and the argument `name`. `row_indices` gives each sample row's index in that argument, and
/// is empty if they are equal.
void reject_outliers(std::string_view name, MatrixView<const float> sample,
                     const Outliers& outliers, std::span<const std::size_t> row_indices = {});

}  // namespace featpress
