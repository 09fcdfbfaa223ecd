#include "featpress/ortho_projection.hpp"

#include <algorithm>
#include <type_traits>

#include "projection/operator.hpp"
#include "support/checks.hpp"
#include "support/threads.hpp"

namespace featpress {
namespace {

using projection::Operators;
using projection::Scratch;

/// Rows in a thread's chunk: about a quarter of a millisecond's worth.
std::size_t chunk_rows(double row_cycles) {
  return 1 + static_cast<std::size_t>(1e6 / (row_cycles + 50));
}

std::size_t dense_chunk_rows(const Operators& operators, std::size_t n_features) {
  const double cycles = operators.costs.bin * static_cast<double>(n_features);
  return round_up(chunk_rows(cycles + operators.costs.finish), operators.batch_rows);
}

// NaN and infinity spread to the output, so the input is searched only once that has gone wrong.
template <class T>
[[noreturn]] void fail_row(const char* name, MatrixView<const T> row, std::size_t index) {
  require_finite(name, row, index);
  fail("row ", index, " of ", name, " is too large to project in float", 8 * sizeof(T),
       sizeof(T) == sizeof(float) ? "; pass it as float64" : "");
}

/// Runs apply(from, to) on chunks of rows.
template <class T, class Apply>
void map_rows(const char* name, MatrixView<const T> from, MatrixView<T> to, std::size_t grain,
              unsigned threads, Apply apply) {
  parallel_for(from.rows, grain, threads, [&](std::size_t begin, std::size_t end) {
    if (apply(from.slice(begin, end), to.slice(begin, end))) return;
    for (std::size_t i = begin; i < end; ++i) {
      const auto row = from.slice(i, i + 1);
      if (!apply(row, to.slice(i, i + 1))) fail_row(name, row, i);
    }
  });
}

template <class T, class Input>
void transform_dense(const OrthoProjection& shape, const Operators& operators,
                     MatrixView<const Input> x, MatrixView<T> y, unsigned threads) {
  require_shape("X", x, x.rows, shape.n_features());
  require_shape("the output", y, x.rows, shape.n_components());
  const auto& method = operators.in<T>();
  const std::size_t grain = dense_chunk_rows(operators, x.cols);
  if constexpr (std::is_same_v<Input, T>) {
    map_rows("X", x, y, grain, threads,
             [&](auto from, auto to) { return method.transform(from, to); });
  } else {
    // No integer is large enough to overflow a float.
    parallel_for(x.rows, grain, threads, [&](std::size_t begin, std::size_t end) {
      const std::size_t tile = std::max(projection::tile_rows<T>(end - begin, x.cols),
                                        std::min(end - begin, operators.batch_rows));
      Scratch<T> floats(tile * x.cols);
      for (std::size_t first = begin; first < end; first += tile) {
        const MatrixView<T> rows{floats.data(), std::min(tile, end - first), x.cols};
        for (std::size_t r = 0; r < rows.rows; ++r) {
          projection::integer_calls<Input>().to_float(x.row(first + r), x.cols, rows.row(r));
        }
        method.transform(rows, y.slice(first, first + rows.rows));
      }
    });
  }
}

template <class T>
void adjoint_dense(const OrthoProjection& shape, const Operators& operators, MatrixView<const T> y,
                   MatrixView<T> x, unsigned threads) {
  require_shape("Y", y, y.rows, shape.n_components());
  require_shape("the output", x, y.rows, shape.n_features());
  map_rows("Y", y, x, dense_chunk_rows(operators, x.cols), threads,
           [&](auto from, auto to) { return operators.in<T>().adjoint(from, to); });
}

/// One thread's share of a sparse matrix.
template <class T, class Index>
class SparseRows {
 public:
  SparseRows(const Operators& operators, std::size_t n_features, const SparseView<T, Index>& x)
      : operators_(operators), n_features_(n_features), x_(x) {}

  void transform(std::size_t begin, std::size_t end, MatrixView<T> y) {
    const std::size_t n_totals = operators_.n_totals;
    const std::size_t tile = projection::tile_rows<T>(end - begin, n_totals);
    const auto& method = operators_.in<T>();
    Scratch<T> scratch(tile * n_totals);
    for (std::size_t first = begin; first < end; first += tile) {
      const MatrixView<T> totals{scratch.data(), std::min(tile, end - first), n_totals};
      for (std::size_t r = 0; r < totals.rows; ++r) {
        std::fill_n(totals.row(r), n_totals, T{0});
        add(entries(first + r), totals.row(r));
      }
      if (method.finish(totals, y.slice(first, first + totals.rows))) continue;
      for (std::size_t r = 0, row = first; r < totals.rows; ++r, ++row) {
        if (method.finish(totals.slice(r, r + 1), y.slice(row, row + 1))) continue;
        fail_row<T>("X", {entries(row).values, 1, entries(row).count}, row);
      }
    }
  }

 private:
  kernels::Entries<T> entries(std::size_t row) const {
    const Index begin = x_.row_starts[row], end = x_.row_starts[row + 1];
    require(0 <= begin && begin <= end && static_cast<std::size_t>(end) <= x_.values.size(), "row ",
            row, " of X spans entries ", begin, " to ", end, " of ", x_.values.size());
    const auto columns = x_.columns.subspan(begin, end - begin);
    if (!projection::integer_calls<Index>().all_below(columns.data(), columns.size(),
                                                      n_features_)) {
      for (const Index column : columns) {
        require(static_cast<std::size_t>(column) < n_features_, "row ", row, " of X has column ",
                column, ", outside [0, ", n_features_, ")");
      }
    }
    return projection::entries_of(columns.data(), x_.values.data() + begin, columns.size());
  }

  // A crowded row is quicker through the dense route, with scratch in proportion to its entries.
  void add(kernels::Entries<T> entries, T* totals) {
    constexpr double kScatterCycles = 2, kClearCycles = 0.1;
    const auto& method = operators_.in<T>();
    const auto [bin_cycles, entry_cycles, finish_cycles] = operators_.costs;
    const double saved = (entry_cycles - kScatterCycles) * static_cast<double>(entries.count);
    if (operators_.stored.data ||
        saved <= (bin_cycles + kClearCycles) * static_cast<double>(n_features_)) {
      return method.add_entries(entries, totals);
    }
    dense_.resize(n_features_);
    std::fill(dense_.begin(), dense_.end(), T{0});
    projection::entry_calls<T>().scatter(entries, dense_.data());
    method.add_run(0, dense_, totals);
  }

  const Operators& operators_;
  std::size_t n_features_;
  const SparseView<T, Index>& x_;
  Buffer<T> dense_;
};

}  // namespace

OrthoProjection::OrthoProjection(std::size_t n_features, std::size_t n_components,
                                 std::uint64_t seed, ProjectionMethod method, unsigned threads)
    : n_features_(n_features), n_components_(n_components), seed_(seed), method_(method) {
  require(1 <= n_components && n_components <= n_features,
          "n_components must be from 1 to n_features (", n_features, "), got ", n_components);
  require(n_features <= kMaxFeatures, "n_features must be at most 2**48, got ", n_features);
  require(n_components <= kMaxComponents, "n_components must be at most 2**28, got ", n_components);
  operators_ = std::make_shared<const Operators>(
      method == ProjectionMethod::fast
          ? projection::make_fast(n_features, n_components, seed)
          : projection::make_haar(n_features, n_components, seed, threads));
}

void OrthoProjection::transform(MatrixView<const float> x, MatrixView<float> y,
                                unsigned threads) const {
  transform_dense(*this, *operators_, x, y, threads);
}

void OrthoProjection::transform(MatrixView<const double> x, MatrixView<double> y,
                                unsigned threads) const {
  transform_dense(*this, *operators_, x, y, threads);
}

void OrthoProjection::transform(MatrixView<const std::uint8_t> x, MatrixView<float> y,
                                unsigned threads) const {
  transform_dense(*this, *operators_, x, y, threads);
}

void OrthoProjection::transform(MatrixView<const std::uint16_t> x, MatrixView<float> y,
                                unsigned threads) const {
  transform_dense(*this, *operators_, x, y, threads);
}

void OrthoProjection::transform(MatrixView<const std::uint32_t> x, MatrixView<float> y,
                                unsigned threads) const {
  transform_dense(*this, *operators_, x, y, threads);
}

void OrthoProjection::transform(MatrixView<const std::int32_t> x, MatrixView<float> y,
                                unsigned threads) const {
  transform_dense(*this, *operators_, x, y, threads);
}

void OrthoProjection::transform(MatrixView<const std::int64_t> x, MatrixView<float> y,
                                unsigned threads) const {
  transform_dense(*this, *operators_, x, y, threads);
}

template <class T, class Index>
void OrthoProjection::transform(const SparseView<T, Index>& x, MatrixView<T> y,
                                unsigned threads) const {
  require(!x.row_starts.empty(), "X must have one row start more than it has rows, got none");
  require(x.columns.size() == x.values.size(), "X has ", x.values.size(), " values but ",
          x.columns.size(), " columns for them");
  require_shape("the output", y, x.row_starts.size() - 1, n_components_);
  if (y.rows == 0) return;
  const auto [bin_cycles, entry_cycles, finish_cycles] = operators_->costs;
  const double cycles = std::min(entry_cycles * static_cast<double>(x.values.size() / y.rows),
                                 bin_cycles * static_cast<double>(n_features_));
  parallel_for(y.rows, 4 * chunk_rows(cycles + finish_cycles), threads,
               [&](std::size_t begin, std::size_t end) {
                 SparseRows(*operators_, n_features_, x).transform(begin, end, y);
               });
}

template void OrthoProjection::transform(const SparseView<float, std::int32_t>&, MatrixView<float>,
                                         unsigned) const;
template void OrthoProjection::transform(const SparseView<float, std::int64_t>&, MatrixView<float>,
                                         unsigned) const;
template void OrthoProjection::transform(const SparseView<double, std::int32_t>&,
                                         MatrixView<double>, unsigned) const;
template void OrthoProjection::transform(const SparseView<double, std::int64_t>&,
                                         MatrixView<double>, unsigned) const;

void OrthoProjection::adjoint(MatrixView<const float> y, MatrixView<float> x,
                              unsigned threads) const {
  adjoint_dense(*this, *operators_, y, x, threads);
}

void OrthoProjection::adjoint(MatrixView<const double> y, MatrixView<double> x,
                              unsigned threads) const {
  adjoint_dense(*this, *operators_, y, x, threads);
}

void OrthoProjection::matrix(MatrixView<double> out, unsigned threads) const {
  require_shape("the output", out, n_components_, n_features_);
  const auto stored = operators_->stored;
  parallel_for(
      n_components_, 1 + (1 << 18) / n_features_, threads, [&](std::size_t begin, std::size_t end) {
        Buffer<double> unit(n_components_, 0);
        for (std::size_t i = begin; i < end; ++i) {
          if (stored.data) {
            std::copy_n(stored.row(i), n_features_, out.row(i));
          } else {
            unit[i] = 1;
            operators_->in_double->adjoint({unit.data(), 1, n_components_}, out.slice(i, i + 1));
            unit[i] = 0;
          }
        }
      });
}

bool OrthoProjection::operator==(const OrthoProjection& other) const {
  return n_features_ == other.n_features_ && n_components_ == other.n_components_ &&
         seed_ == other.seed_ && method_ == other.method_;
}

}  // namespace featpress
