// The row sampler that every fit and estimate uses, in C++ and in Python.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "featpress/matrix_view.hpp"

namespace featpress {

/// Splits [0, row_count) into `sample_count` strata of equal size and draws one index uniformly
/// from each, so sorted or periodic rows do not bias the sample. The indices ascend and depend only
/// on the arguments. Returns every index if sample_count >= row_count.
std::vector<std::size_t> sample_stratified(std::size_t row_count, std::size_t sample_count,
                                           std::uint64_t seed);

/// Returns a row-major copy of the rows at `row_indices`.
template <class T>
std::vector<T> gather_rows(MatrixView<const T> rows, std::span<const std::size_t> row_indices) {
  std::vector<T> values(row_indices.size() * rows.cols);
  for (std::size_t i = 0; i < row_indices.size(); ++i)
    std::copy_n(rows.row(row_indices[i]), rows.cols, values.data() + i * rows.cols);
  return values;
}

/// The rows that sample_stratified() selects, as a matrix. It holds a copy of them, unless all
/// rows are selected: it then refers to `rows`, which must outlive it.
template <class T>
class RowSample {
 public:
  RowSample(MatrixView<const T> rows, std::size_t sample_count, std::uint64_t seed)
      : source_(rows) {
    if (sample_count >= rows.rows) return;
    is_subset_ = true;
    row_indices_ = sample_stratified(rows.rows, sample_count, seed);
    values_ = gather_rows(rows, row_indices_);
  }

  MatrixView<const T> view() const {
    return is_subset_ ? MatrixView<const T>{values_.data(), row_indices_.size(), source_.cols}
                      : source_;
  }

  /// The index in the source matrix of row `sample_row` of view().
  std::size_t get_source_index(std::size_t sample_row) const {
    return is_subset_ ? row_indices_[sample_row] : sample_row;
  }

 private:
  MatrixView<const T> source_;
  bool is_subset_ = false;
  std::vector<std::size_t> row_indices_;
  std::vector<T> values_;
};

}  // namespace featpress
