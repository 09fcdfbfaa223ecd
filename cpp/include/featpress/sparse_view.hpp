#pragma once

#include <cstddef>
#include <span>

namespace featpress {

/// A matrix of compressed sparse rows in memory that the caller owns. Row i holds the entries from
/// row_starts[i] up to row_starts[i + 1], in any order; entries in the same column add up.
template <class T, class Index>
struct SparseView {
  std::span<const T> values;
  std::span<const Index> columns;     ///< One for each value.
  std::span<const Index> row_starts;  ///< One for each row, and the end of the last.
};

}  // namespace featpress
