// Block Gram-Schmidt, with Cholesky QR inside a block, so that nearly all the work is in products.
#include "projection/orthonormalize.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "linalg/product.hpp"
#include "support/threads.hpp"

namespace featpress::projection {
namespace {

/// Replaces the lower triangle of `gram` by its Cholesky factor L, and writes L⁻¹ to `inverse`.
void invert_factor(MatrixView<double> gram, MatrixView<double> inverse) {
  for (std::size_t i = 0; i < gram.rows; ++i) {
    double* row = gram.row(i);
    for (std::size_t j = 0; j < i; ++j) row[j] = (row[j] - dot(row, gram.row(j), j)) / gram(j, j);
    // Rounding can wipe out the pivot of a nearly dependent row. The floor leaves that row short,
    // and the next sweep mends it.
    row[i] = std::sqrt(std::max(row[i] - dot(row, row, i), 1e-14 * row[i]));

    double* out = inverse.row(i);
    std::fill_n(out, gram.cols, 0.0);
    out[i] = 1 / row[i];
    for (std::size_t j = 0; j < i; ++j) {
      const double weight = -row[j] / row[i];
      for (std::size_t k = 0; k <= j; ++k) out[k] += weight * inverse(j, k);
    }
  }
}

/// Makes `block` orthonormal and orthogonal to `done`. Returns whether little cancelled, in which
/// case the result is right to rounding.
bool sweep(MatrixView<const double> done, MatrixView<double> block, unsigned threads) {
  const std::size_t size = block.rows;
  std::vector<double> space(size * (done.rows + 2 * size)), squares(size);
  const MatrixView<double> overlaps{space.data(), done.rows, size};
  const MatrixView<double> gram{overlaps.row(done.rows), size, size};
  const MatrixView<double> inverse{gram.row(size), size, size};
  for (std::size_t i = 0; i < size; ++i) squares[i] = dot(block.row(i), block.row(i), block.cols);

  if (done.rows) {
    multiply<double>(done, transposed(block), overlaps, {.threads = threads});
    multiply<double>(transposed(overlaps), done, block,
                     {.scale = -1, .accumulate = true, .threads = threads});
  }
  multiply<double>(block, transposed(block), gram, {.threads = threads});
  invert_factor(gram, inverse);
  constexpr std::size_t kColumns = 256;
  parallel_for(block.cols, kColumns, threads, [&](std::size_t begin, std::size_t end) {
    const auto columns = block.columns(begin, end);
    multiply<double>(inverse, PackedMatrix<double>(columns), columns);
  });

  for (std::size_t i = 0; i < size; ++i) {
    if (gram(i, i) * gram(i, i) < squares[i] / 4) return false;
  }
  return true;
}

}  // namespace

void orthonormalize(MatrixView<double> rows, unsigned threads) {
  // Larger blocks read the finished rows less often, but spend more on their own triangle.
  const std::size_t size = std::clamp<std::size_t>(round_up(rows.rows / 12, 24), 24, 192);
  for (std::size_t first = 0; first < rows.rows; first += size) {
    const auto block = rows.slice(first, std::min(rows.rows, first + size));
    while (!sweep(rows.slice(0, first), block, threads)) poll_interrupt();
  }
}

}  // namespace featpress::projection
