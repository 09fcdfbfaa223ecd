// Descriptors of either element type, with their row indices in the caller's matrix.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "featpress/descriptors.hpp"
#include "kernels/coefficients.hpp"

namespace featpress::mixture {

/// A view of the caller's matrix, or a copy of some of its rows. Copies of it share their storage.
class Rows {
 public:
  /// `source_indices` gives the index by which errors name each row, and is empty if that is the
  /// row's own. `matrix` must outlive this and its slices.
  explicit Rows(const Descriptors& matrix, std::vector<std::size_t> source_indices = {});

  const Descriptors& view() const { return view_; }
  std::size_t size() const { return row_count_; }
  std::size_t n_features() const { return n_features_; }
  /// The offset of a slice within the view or copy that it was taken from.
  std::size_t first_row() const { return first_row_; }
  double at(std::size_t row, std::size_t column) const;
  std::size_t get_source_index(std::size_t row) const;
  std::vector<std::size_t> list_source_indices() const;

  /// Rows [begin, end), not copied.
  Rows slice(std::size_t begin, std::size_t end) const;
  /// A copy of the rows at `row_indices`.
  Rows gather(std::span<const std::size_t> row_indices) const;
  /// The rows that sample_stratified() selects; not copied if that is all of them.
  Rows sample(std::size_t sample_count, std::uint64_t seed = 0) const;
  /// A float32 copy with `compander` applied.
  Rows compand(kernels::Compander compander) const;

  /// Throws std::invalid_argument, with the row's source index, on NaN or infinity.
  void require_finite() const;

  /// out[i] = (row order[i], companded, - mean) · scale. Extends `range` to include those rows.
  void center(const std::uint32_t* order, kernels::Compander compander, const float* mean,
              float scale, MatrixView<float> out, kernels::ValueRange& range) const;
  /// The same for the first `out.rows` rows.
  void center(kernels::Compander compander, const float* mean, float scale,
              MatrixView<float> out) const;

 private:
  template <class T>
  Rows adopt(std::vector<T> values, std::vector<std::size_t> source_indices) const;

  Descriptors view_;
  std::size_t row_count_ = 0, n_features_ = 0, first_row_ = 0;
  std::shared_ptr<const std::vector<std::size_t>> source_indices_;
  std::shared_ptr<const void> storage_;
};

/// Scratch rows are padded with zeros to whole vectors.
constexpr std::size_t get_padded_length(std::size_t n_features) { return round_up(n_features, 16); }

}  // namespace featpress::mixture
