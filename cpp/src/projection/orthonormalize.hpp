#pragma once

#include "featpress/matrix_view.hpp"

namespace featpress::projection {

/// Gram-Schmidt on independent rows, in place: the Q of a QR factorisation whose R has a positive
/// diagonal. Takes 2·rows²·cols operations, and up to twice that when the matrix is nearly square.
void orthonormalize(MatrixView<double> rows, unsigned threads);

}  // namespace featpress::projection
