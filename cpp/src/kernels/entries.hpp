// Loops over lists of bins: the non-zeros of sparse rows, and the events of a sketch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "featpress/matrix_view.hpp"
#include "kernels/dispatch.hpp"

namespace featpress::kernels {

/// Bins of 32 or 64 bits, already checked against the range, each with a value.
template <class T>
struct Entries {
  const void* bins;
  bool wide;
  const T* values;
  std::size_t count;
};

/// A (rows, cols) matrix in the layout of a Product's B.
template <class T>
struct Panels {
  const T* data;
  std::size_t rows, cols;
};

template <class T>
struct EntryCalls {
  /// dense[bin] += value.
  void (*scatter)(Entries<T> entries, T* dense);

  /// totals += value · (row `bin` of the matrix). `totals` is padded to whole panels.
  void (*add_rows)(Panels<T> matrix, Entries<T> entries, T* totals);

  /// y = x · matrix, skipping the zeros of x, with the very bits that the dense product gives.
  void (*multiply_sparse)(Panels<T> matrix, MatrixView<const T> x, MatrixView<T> y);

  bool (*all_finite)(MatrixView<const T> values);
};

template <class Integer>
struct IntegerCalls {
  /// Whether every one lies in [0, bound).
  bool (*all_below)(const Integer* from, std::size_t count, std::uint64_t bound);
  void (*to_float)(const Integer* from, std::size_t count, float* to);
  void (*to_double)(const Integer* from, std::size_t count, double* to);
};

struct EntryKernels : EntryCalls<float>,
                      EntryCalls<double>,
                      IntegerCalls<std::uint8_t>,
                      IntegerCalls<std::uint16_t>,
                      IntegerCalls<std::uint32_t>,
                      IntegerCalls<std::uint64_t>,
                      IntegerCalls<std::int32_t>,
                      IntegerCalls<std::int64_t> {
  static const EntryKernels baseline, avx2, avx512;
};

}  // namespace featpress::kernels
