#include "featpress/neighbors.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "neighbors/neighbor_scan.hpp"
#include "support/checks.hpp"

namespace featpress {
namespace {

// Values encoded at a time: 4 to 16 MB, which the last-level cache holds while the queries go by.
constexpr std::size_t kValuesPerPass = std::size_t{1} << 22;

struct NeighborTable {
  NeighborTable(const Vectors& queries, const Vectors& rows, std::size_t k, unsigned threads)
      : distances(count_of(queries) * k), indices(distances.size()) {
    const std::size_t count = count_of(queries);
    nearest(queries, rows, Metric::l2, {distances.data(), count, k, k},
            {indices.data(), count, k, k}, threads);
  }

  std::vector<double> distances;
  std::vector<std::int64_t> indices;
};

}  // namespace

std::size_t count_of(const Vectors& vectors) {
  return std::visit([](const auto& view) { return view.rows; }, vectors);
}

std::size_t dimension_of(const Vectors& vectors) {
  return std::visit([](const auto& view) { return view.cols; }, vectors);
}

NeighborSearch::NeighborSearch(Vectors queries, std::size_t k, Metric metric)
    : queries_(queries), k_(k), metric_(metric) {
  require(k >= 1, "k must be at least 1, got ", k);
  require(dimension_of(queries) >= 1, "queries must have at least one column");
}

void NeighborSearch::add(const Vectors& rows, unsigned threads) {
  require(intact_, "an earlier add failed, so this search is incomplete; start a new one");
  const std::size_t dimension = dimension_of(queries_);
  require(dimension_of(rows) == dimension, "rows must have the queries' ", dimension,
          " columns, got ", dimension_of(rows));
  const std::size_t count = count_of(rows);
  grow_heaps(std::min(k_, n_rows_ + count));
  intact_ = false;
  const std::size_t pass_rows = std::clamp<std::size_t>(kValuesPerPass / dimension, 96, 1 << 16);
  for (std::size_t begin = 0; begin < count && n_queries() > 0; begin += pass_rows) {
    const std::size_t end = std::min(begin + pass_rows, count);
    const Vectors part =
        std::visit([&](const auto& view) { return Vectors(view.slice(begin, end)); }, rows);
    detail::scan_rows(queries_, part, n_rows_ + begin, metric_,
                      {heaps_.data(), n_queries(), n_neighbors_, n_neighbors_}, threads);
  }
  n_rows_ += count;
  intact_ = true;
}

// Heaps grow with the rows seen, so that a huge k costs no more than the answer it gives.
void NeighborSearch::grow_heaps(std::size_t n_neighbors) {
  if (n_neighbors == n_neighbors_) return;
  std::vector<Neighbor> heaps(n_queries() * n_neighbors,
                              {std::numeric_limits<double>::infinity(), 0});
  for (std::size_t query = 0; query < n_queries() && n_neighbors_ > 0; ++query) {
    Neighbor* heap = heaps.data() + query * n_neighbors;
    std::copy_n(heaps_.data() + query * n_neighbors_, n_neighbors_, heap);
    std::make_heap(heap, heap + n_neighbors, detail::ranks_before);
  }
  heaps_ = std::move(heaps);
  n_neighbors_ = n_neighbors;
}

void NeighborSearch::result(MatrixView<double> distances, MatrixView<std::int64_t> indices) const {
  require(intact_, "an earlier add failed, so this search is incomplete; start a new one");
  require(distances.rows == n_queries() && distances.cols == n_neighbors_ &&
              indices.rows == distances.rows && indices.cols == distances.cols,
          "distances and indices must both have shape (", n_queries(), ", ", n_neighbors_, ")");
  std::vector<Neighbor> sorted(n_neighbors_);
  for (std::size_t query = 0; query < n_queries(); ++query) {
    std::copy_n(heaps_.data() + query * n_neighbors_, n_neighbors_, sorted.data());
    std::sort_heap(sorted.begin(), sorted.end(), detail::ranks_before);
    for (std::size_t rank = 0; rank < n_neighbors_; ++rank) {
      distances.row(query)[rank] = metric_ == Metric::l2 ? sorted[rank].key : -sorted[rank].key;
      indices.row(query)[rank] = sorted[rank].row;
    }
  }
}

void nearest(const Vectors& queries, const Vectors& rows, Metric metric,
             MatrixView<double> distances, MatrixView<std::int64_t> indices, unsigned threads) {
  require(indices.cols <= count_of(rows), "cannot find ", indices.cols, " neighbors among ",
          count_of(rows), " rows");
  NeighborSearch search(queries, indices.cols, metric);
  search.add(rows, threads);
  search.result(distances, indices);
}

std::vector<Match> match(const Vectors& descriptors, const Vectors& others, double ratio,
                         bool mutual, unsigned threads) {
  require(ratio > 0 && ratio <= 1, "ratio must be above 0 and at most 1, got ", ratio);
  std::vector<Match> matches;
  if (count_of(descriptors) == 0 || count_of(others) < 2) return matches;
  require(dimension_of(descriptors) == dimension_of(others), "descriptors have ",
          dimension_of(descriptors), " columns but others have ", dimension_of(others));
  const NeighborTable forward(descriptors, others, 2, threads);
  for (std::size_t row = 0; row < count_of(descriptors); ++row) {
    if (std::sqrt(forward.distances[2 * row]) < ratio * std::sqrt(forward.distances[2 * row + 1])) {
      matches.push_back({static_cast<std::int64_t>(row), forward.indices[2 * row]});
    }
  }
  if (mutual) {
    const NeighborTable backward(others, descriptors, 1, threads);
    std::erase_if(matches, [&](const Match& pair) {
      return backward.indices[static_cast<std::size_t>(pair.other)] != pair.descriptor;
    });
  }
  return matches;
}

}  // namespace featpress
