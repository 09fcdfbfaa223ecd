#pragma once

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// A plane rotation of two neighbouring rows.
struct PlaneRotation {
  double cosine;
  double sine;
};

/// The O(n^3) loops of the symmetric eigensolver. Matrices are stored as column panels: panel p
/// holds columns [p, p + 1) * panel_width of every row, contiguously, so that a kernel keeps a
/// whole row of a panel in registers and the panel in cache. All vectors are padded
/// with zeros to whole panels.
struct SpectralKernels {
  std::size_t panel_width;

  /// For the leading (size, size) block of an n-row matrix, in one pass:
  /// A -= v w^T + w v^T, then product = A next.
  void (*update_and_multiply)(double* panels, std::size_t n, std::size_t size, const double* v,
                              const double* w, const double* next, double* product);

  /// Multiplies one n-row panel from the left by I - v v^T, for v = the first k values of row k of
  /// `reflectors`, with k running from n - 1 down to 2. The rest of each row, and row n, are zero.
  void (*reflect)(double* panel, std::size_t n, const double* reflectors, std::size_t stride);

  /// One QL sweep over a panel: rotation j mixes rows last - j - 1 and last - j.
  void (*rotate)(double* panel, std::size_t last, const PlaneRotation* rotations,
                 std::size_t count);

  static const SpectralKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
