#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "featpress/matrix_view.hpp"

namespace featpress {

/// The count, mean and scatter of a set of rows. Divide `scatter` by `count` for the covariance.
struct Moments {
  /// The moments of no rows.
  explicit Moments(std::size_t n_features) : mean(n_features), scatter(n_features * n_features) {}

  std::size_t count = 0;
  std::vector<double> mean;     // (n_features)
  std::vector<double> scatter;  // (n_features, n_features): the sum of (x - mean)(x - mean)^T

  std::size_t n_features() const { return mean.size(); }
  double trace() const;

  /// Becomes the moments of the rows that are left without `subset`. The rounding error stays
  /// that of the whole set.
  Moments& operator-=(const Moments& subset);
};

/// The moments of the rows listed in `indices`, for T = float or std::uint8_t, in one pass of
/// n_features^2 / 2 multiply-adds per row. Any scale and offset of the values is safe; the rows are
/// not checked, and NaN or infinity makes `trace()` non-finite. Ascending indices are fastest.
template <class T>
Moments row_moments(MatrixView<const T> rows, std::span<const std::size_t> indices,
                    unsigned threads = 1);

/// The PCA of a set of rows: (n_features) `variances`, descending and never negative, and their
/// unit directions as the rows of `axes` (n_features, n_features).
void principal_axes(const Moments& moments, std::span<double> variances, MatrixView<float> axes);

}  // namespace featpress
