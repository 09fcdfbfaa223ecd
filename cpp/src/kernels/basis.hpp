// Expands Householder reflections into the axes of an orthonormal basis.
#pragma once

#include <cstddef>
#include <cstdint>

#include "featpress/matrix_view.hpp"
#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// The columns that are expanded together on the widest instruction set.
constexpr std::size_t kBasisPanel = 64;

/// Reflection k is I - v·vᵀ, where v has n_features - k values and is zero beyond them. The
/// vectors are stored consecutively, each followed by one zero.
template <class T>
struct Reflections {
  const T* vectors;
  std::size_t count, n_features;
};

template <class T>
struct BasisCalls {
  /// Applies the reflections, last first, to the unit vectors at `coordinates`, and writes the
  /// results as the columns of `out` (n_features, at most kBasisPanel). Writes zeros after them,
  /// up to kBasisPanel columns. `scratch` holds n_features · kBasisPanel values.
  void (*expand)(const Reflections<T>&, const std::uint16_t* coordinates, T* scratch,
                 MatrixView<float> out);
};

struct BasisKernels : BasisCalls<float>, BasisCalls<double> {
  static const BasisKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
