#include "linalg/householder.hpp"

#include <algorithm>
#include <vector>

#include "support/threads.hpp"

namespace featpress {

// x becomes x - (x·Vᵀ)·W, where row k of W is v_k after the reflections that follow it.
BlockReflector::BlockReflector(MatrixView<const float> vectors, Order order)
    : vectors_(transposed(vectors)) {
  const std::size_t count = vectors.rows;
  Buffer<float> gram_values(count * count);
  const MatrixView<float> gram{gram_values.data(), count, count};
  multiply<float>(vectors, vectors_, gram);

  // W = T·V for a triangular T, which is found by substitution.
  std::vector<double> factor(count * count);
  const auto get_index = [&](std::size_t step) {
    return order == Order::first_to_last ? count - 1 - step : step;
  };
  for (std::size_t step = 0; step < count; ++step) {
    const std::size_t k = get_index(step);
    factor[k * count + k] = 1;
    for (std::size_t earlier = 0; earlier < step; ++earlier) {
      const std::size_t j = get_index(earlier);
      const double overlap = gram(k, j);
      for (std::size_t i = 0; i < count; ++i)
        factor[k * count + i] -= overlap * factor[j * count + i];
    }
  }
  std::ranges::copy(factor, gram_values.begin());
  Buffer<float> update_values(count * vectors.cols);
  const MatrixView<float> updates{update_values.data(), count, vectors.cols};
  multiply<float>(gram, vectors, updates);
  updates_ = PackedMatrix<float>(updates);
}

void BlockReflector::apply(MatrixView<float> rows, unsigned threads) const {
  constexpr std::size_t kChunkRows = 48;  // They stay in the cache between the two products.
  parallel_for(rows.rows, kChunkRows, threads, [&](std::size_t begin, std::size_t end) {
    const MatrixView<float> chunk = rows.slice(begin, end).columns(0, updates_.cols());
    Buffer<float> overlap_values(chunk.rows * updates_.rows());
    const MatrixView<float> overlaps{overlap_values.data(), chunk.rows, updates_.rows()};
    multiply<float>(chunk, vectors_, overlaps);
    multiply<float>(overlaps, updates_, chunk, {.scale = -1, .accumulate = true});
  });
}

}  // namespace featpress
