// The paper's dense matrix: Gaussian vectors, orthonormalised in order.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/random.hpp"
#include "kernels/product.hpp"
#include "linalg/product.hpp"
#include "projection/operator.hpp"
#include "projection/orthonormalize.hpp"
#include "support/checks.hpp"
#include "support/memory.hpp"
#include "support/threads.hpp"

namespace featpress::projection {
namespace {

constexpr std::string_view kAdvice = "; method 'fast' stores no matrix";

/// Marsaglia's polar method, in batches so that rejecting a point takes no branch.
void draw_normals(const Random& random, std::span<double> out) {
  constexpr std::size_t kBatch = 32;
  std::uint64_t counter = 0;
  for (std::size_t filled = 0; filled < out.size();) {
    double points[2 * kBatch], squares[kBatch];
    std::size_t kept = 0;
    for (std::size_t i = 0; i < kBatch; ++i, counter += 2) {
      const double u = points[2 * kept] = 2 * random.uniform(counter) - 1;
      const double v = points[2 * kept + 1] = 2 * random.uniform(counter + 1) - 1;
      squares[kept] = u * u + v * v;
      kept += squares[kept] < 1;
    }
    for (std::size_t i = 0; i < kept && filled < out.size(); ++i) {
      const double scale = std::sqrt(-2 * std::log(squares[i]) / squares[i]);
      out[filled++] = points[2 * i] * scale;
      if (filled < out.size()) out[filled++] = points[2 * i + 1] * scale;
    }
  }
}

/// A copy of the matrix in the product's layout, made on first use: most callers need only one of
/// the two directions in one of the two precisions.
template <class T>
class LazyPanels {
 public:
  explicit LazyPanels(Operand<double> matrix) : matrix_(matrix) {}

  const PackedMatrix<T>& get() const {
    std::call_once(packed_, [this] {
      const std::size_t values = matrix_.rows * round_up(matrix_.cols, kernels::kPanelWidth<T>);
      require_memory(static_cast<double>(values * sizeof(T)), "this use of method 'haar'", kAdvice);
      panels_ = PackedMatrix<T>::converted(matrix_);
    });
    return panels_;
  }

  kernels::Panels<T> view() const { return {get().data(), matrix_.rows, matrix_.cols}; }

 private:
  Operand<double> matrix_;
  mutable std::once_flag packed_;
  mutable PackedMatrix<T> panels_;
};

/// Whether skipping zeros should pay, by a sample. Both routes give the same bits.
template <class T>
bool looks_sparse(MatrixView<const T> x) {
  // A lone row waits for the matrix to arrive, so any zero is a saving.
  const std::size_t percent = x.rows < 3 ? 80 : 40, step = 1 + x.cols / 64 * 2 / 3;
  std::size_t seen = 0, nonzeros = 0;
  for (std::size_t j = 0, i = 0; j < x.cols; j += step, i = i + 1 < x.rows ? i + 1 : 0, ++seen) {
    nonzeros += x(i, j) != 0;
  }
  return 100 * nonzeros < percent * seen;
}

template <class T>
class Haar final : public Operator<T> {
 public:
  Haar(std::shared_ptr<const Buffer<double>> storage, MatrixView<const double> matrix)
      : storage_(std::move(storage)), forward_(transposed(matrix)), adjoint_(matrix) {}

  bool transform(MatrixView<const T> x, MatrixView<T> y) const override {
    return apply(forward_, x, y);
  }

  bool adjoint(MatrixView<const T> y, MatrixView<T> x) const override {
    return apply(adjoint_, y, x);
  }

  void add_run(std::size_t first_bin, std::span<const T> values, T* totals) const override {
    constexpr std::size_t kBatch = 256;
    std::uint64_t bins[kBatch];
    T kept[kBatch];
    for (std::size_t i = 0; i < values.size();) {
      std::size_t count = 0;
      for (; i < values.size() && count < kBatch; ++i) {
        bins[count] = first_bin + i;
        kept[count] = values[i];
        count += values[i] != 0;
      }
      add_entries(entries_of(bins, kept, count), totals);
    }
  }

  void add_entries(kernels::Entries<T> entries, T* totals) const override {
    entry_calls<T>().add_rows(forward_.view(), entries, totals);
  }

  bool finish(MatrixView<const T> totals, MatrixView<T> y) const override {
    for (std::size_t r = 0; r < y.rows; ++r) std::copy_n(totals.row(r), y.cols, y.row(r));
    return entry_calls<T>().all_finite(y);
  }

 private:
  static bool apply(const LazyPanels<T>& matrix, MatrixView<const T> from, MatrixView<T> to) {
    if (looks_sparse(from)) {
      entry_calls<T>().multiply_sparse(matrix.view(), from, to);
    } else {
      multiply<T>(from, matrix.get(), to);
    }
    return entry_calls<T>().all_finite(to);
  }

  std::shared_ptr<const Buffer<double>> storage_;
  LazyPanels<T> forward_, adjoint_;
};

}  // namespace

Operators make_haar(std::size_t n_features, std::size_t n_components, std::uint64_t seed,
                    unsigned threads) {
  const std::size_t n_totals = round_up(n_components, kernels::kPanelWidth<float>);
  // The matrix itself, and its first packed copy.
  require_memory(
      static_cast<double>(n_features) * static_cast<double>(8 * n_components + 4 * n_totals),
      concat("method 'haar' at ", n_features, " to ", n_components), kAdvice);
  const auto storage = std::make_shared<Buffer<double>>(n_components * n_features);
  const MatrixView<double> matrix{storage->data(), n_components, n_features};
  parallel_for(n_components, 1 + 65536 / n_features, threads,
               [&](std::size_t begin, std::size_t end) {
                 for (std::size_t i = begin; i < end; ++i) {
                   draw_normals(Random(seed, kFirstHaarRow + i), {matrix.row(i), n_features});
                 }
               });
  orthonormalize(matrix, threads);

  const double lines = static_cast<double>(n_totals / kernels::kPanelWidth<float>);
  return {n_totals,
          {lines / 2, 1 + lines, lines},
          96,
          matrix,
          std::make_unique<Haar<float>>(storage, matrix),
          std::make_unique<Haar<double>>(storage, matrix)};
}

}  // namespace featpress::projection
