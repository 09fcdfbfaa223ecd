#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "base/buffer.hpp"
#include "featpress/matrix_view.hpp"

namespace featpress {

/// Eigenvalues and eigenvectors of a finite symmetric (n, n) matrix, of which the lower triangle
/// is read. `values` (n) come out descending. Row k of `vectors` (n, n) is the unit eigenvector of
/// `values[k]`, with its largest component positive. Works in double, on the caller's thread, in
/// about 4 n^3 multiply-adds and 16 n^2 bytes.
void symmetric_eigen(MatrixView<const double> matrix, std::span<double> values,
                     MatrixView<float> vectors);

/// Returns the leading eigenvectors of such a matrix as rows of n values, of either sign.
/// `choose_count` receives all n eigenvalues, descending, and returns how many vectors to compute.
/// Takes n^3 multiply-adds, plus n^2 in float32 per vector. Vectors whose eigenvalues differ by
/// less than 1e-12 of the largest span their eigenspace, but need not be orthogonal.
Buffer<float> compute_leading_eigenvectors(
    MatrixView<const double> matrix,
    const std::function<std::size_t(std::span<const double>)>& choose_count, unsigned threads = 1);

}  // namespace featpress
