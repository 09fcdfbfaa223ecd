// Exact nearest neighbors by exhaustive search, and ratio-test matching.
#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>
#include <vector>

#include "featpress/matrix_view.hpp"

namespace featpress {

/// Vectors as rows, in any of the element types that the search reads in place.
using Vectors =
    std::variant<MatrixView<const std::uint8_t>, MatrixView<const float>, MatrixView<const double>>;

std::size_t count_of(const Vectors& vectors);
std::size_t dimension_of(const Vectors& vectors);

enum class Metric {
  l2,      ///< Squared Euclidean distance, smallest first.
  ip,      ///< Inner product, largest first.
  cosine,  ///< Cosine similarity, largest first. A zero vector's is 0.
};

/// The k best rows for each query, among rows that arrive a block at a time.
///
/// The answer is that of comparing every pair in float64, with ties going to the earlier row,
/// however far the data lie from the origin. It depends neither on the blocks nor on the thread
/// count. Memory is 16 bytes a neighbor, plus about 20 MB during `add`. A search has one writer.
class NeighborSearch {
 public:
  /// A row and its rank key: the distance, or the negated similarity.
  struct Neighbor {
    double key;
    std::int64_t row;
  };

  /// `queries` is not copied and must outlive the search.
  NeighborSearch(Vectors queries, std::size_t k, Metric metric = Metric::l2);

  /// Compares every query with `rows`, which are numbered on from those added before. NaN and
  /// infinity throw std::invalid_argument. Once a call has stopped part of the way, the search
  /// refuses further use.
  void add(const Vectors& rows, unsigned threads = 1);

  /// Neighbours per query so far: k, or the number of rows added if that is smaller.
  std::size_t n_neighbors() const { return n_neighbors_; }
  std::size_t n_queries() const { return count_of(queries_); }

  /// Writes the neighbors, best first. Both outputs are (n_queries, n_neighbors).
  void result(MatrixView<double> distances, MatrixView<std::int64_t> indices) const;

 private:
  void grow_heaps(std::size_t n_neighbors);

  Vectors queries_;
  std::size_t k_;
  Metric metric_;
  std::size_t n_rows_ = 0;
  std::size_t n_neighbors_ = 0;
  bool intact_ = true;
  std::vector<Neighbor> heaps_;
};

/// One search in one call. Both outputs are (queries, k), with k at most the number of rows.
void nearest(const Vectors& queries, const Vectors& rows, Metric metric,
             MatrixView<double> distances, MatrixView<std::int64_t> indices, unsigned threads = 1);

struct Match {
  std::int64_t descriptor;
  std::int64_t other;
};

/// Lowe's ratio test: pairs each descriptor with its nearest row of `others` if that is nearer than
/// `ratio` times the distance of the second nearest. With `mutual`, the descriptor must also be
/// that row's nearest. Fewer than two `others` give no matches. The matches are in the order of
/// `descriptors`.
std::vector<Match> match(const Vectors& descriptors, const Vectors& others, double ratio = 0.8,
                         bool mutual = false, unsigned threads = 1);

}  // namespace featpress
