// One pass of all queries over as many rows as are encoded at a time.
#pragma once

#include <cstddef>

#include "featpress/neighbors.hpp"

namespace featpress::detail {

using Neighbor = NeighborSearch::Neighbor;

inline bool ranks_before(const Neighbor& a, const Neighbor& b) {
  return a.key < b.key || (a.key == b.key && a.row < b.row);
}

/// Offers `rows`, numbered from `first_row`, to each query's heap. A heap is a row of `heaps` with
/// its worst neighbor first; unused entries have an infinite key.
void scan_rows(const Vectors& queries, const Vectors& rows, std::size_t first_row, Metric metric,
               MatrixView<Neighbor> heaps, unsigned threads);

}  // namespace featpress::detail
