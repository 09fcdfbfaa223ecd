// What OrthoProjection and HistogramSketch ask of a method.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/buffer.hpp"
#include "featpress/matrix_view.hpp"
#include "kernels/entries.hpp"
#include "kernels/rotation.hpp"

namespace featpress::projection {

/// Rough CPU cycles in single precision, to choose between routes and to size a thread's chunks.
struct Costs {
  double bin;     ///< Each bin of a run.
  double entry;   ///< Each bin of a list.
  double finish;  ///< Turning totals into components.
};

/// Φ′ in one precision, in two stages: bins add up linearly in running totals, and finish() turns
/// those into components. Callers check the shapes and bins. A bool is whether all came out finite.
template <class T>
class Operator {
 public:
  virtual ~Operator() = default;

  virtual bool transform(MatrixView<const T> x, MatrixView<T> y) const = 0;
  virtual bool adjoint(MatrixView<const T> y, MatrixView<T> x) const = 0;

  virtual void add_run(std::size_t first_bin, std::span<const T> values, T* totals) const = 0;
  virtual void add_entries(kernels::Entries<T> entries, T* totals) const = 0;
  virtual bool finish(MatrixView<const T> totals, MatrixView<T> y) const = 0;
};

/// One matrix in both precisions.
struct Operators {
  std::size_t n_totals;  ///< A multiple of 16.
  Costs costs;
  std::size_t batch_rows;           ///< The fewest rows that run at full speed.
  MatrixView<const double> stored;  ///< Φ′, if the method stores it.
  std::unique_ptr<const Operator<float>> in_float;
  std::unique_ptr<const Operator<double>> in_double;
  std::size_t signed_bins = 0;  ///< Bins below this reach the totals with no weight but a sign.

  template <class T>
  const Operator<T>& in() const {
    if constexpr (sizeof(T) == sizeof(float)) {
      return *in_float;
    } else {
      return *in_double;
    }
  }
};

Operators make_fast(std::size_t n_features, std::size_t n_components, std::uint64_t seed);
Operators make_haar(std::size_t n_features, std::size_t n_components, std::uint64_t seed,
                    unsigned threads);

/// The independent streams of a seed.
enum Stream : std::uint64_t { kBinSigns, kBlockKeys, kShuffles, kStepSigns, kFirstHaarRow };

template <class T, class Bin>
kernels::Entries<T> entries_of(const Bin* bins, const T* values, std::size_t count) {
  static_assert(sizeof(Bin) >= sizeof(std::uint32_t));
  return {bins, sizeof(Bin) == sizeof(std::uint64_t), values, count};
}

template <class T>
const kernels::EntryCalls<T>& entry_calls() {
  return kernels::active<kernels::EntryKernels>();
}

template <class Integer>
const kernels::IntegerCalls<Integer>& integer_calls() {
  return kernels::active<kernels::EntryKernels>();
}

/// Aligned, uninitialised space for one call. Small calls get it from the stack, since they take
/// hardly longer than an allocation.
template <class T>
class Scratch {
 public:
  static constexpr std::size_t kLocal = 16384 / sizeof(T);

  explicit Scratch(std::size_t size) : heap_(size > kLocal ? size : 0) {}
  T* data() { return heap_.empty() ? local_ : heap_.data(); }

 private:
  alignas(64) T local_[kLocal];
  Buffer<T> heap_;
};

template <class T>
const kernels::RotationCalls<T>& rotation_calls() {
  return kernels::active<kernels::RotationKernels>();
}

/// How many of `rows` rows of `length` values to work on at a time: as many as the L1 cache holds,
/// rounded to `multiple` if the L2 cache holds that many.
template <class T>
std::size_t tile_rows(std::size_t rows, std::size_t length,
                      std::size_t multiple = rotation_calls<T>().tile_row_multiple) {
  constexpr std::size_t kMaxTileBytes = 256 << 10;
  if (rows < 2) return 1;
  if (rows < multiple || multiple * length * sizeof(T) > kMaxTileBytes) multiple = 1;
  return std::min(rows,
                  std::max<std::size_t>(Scratch<T>::kLocal / length / multiple, 1) * multiple);
}

}  // namespace featpress::projection
