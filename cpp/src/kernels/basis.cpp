#include "kernels/basis.hpp"

#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

// Four independent vectors cover the latency of a multiply-add.
constexpr std::size_t kVectors = 4;

/// Applies reflections count - 1 to 0. Each pass applies one, and takes the panel's overlap with
/// the next.
template <class T>
void reflect_panel(const T* vectors, std::size_t count, std::size_t n_features, T* panel) {
  constexpr std::size_t kStep = kLanes<T>;
  Batch<T> overlaps[kVectors];
  for (auto& overlap : overlaps) overlap = T{0};
  // The first pass only takes the overlap, so any vector can be applied in it.
  const T* next = vectors + (count - 1) * (2 * n_features + 4 - count) / 2;
  const T* current = next;
  for (std::size_t k = count + 1; k-- > 0;) {
    const std::size_t length = k ? n_features - k + 1 : n_features;
    Batch<T> sums[kVectors];
    for (auto& sum : sums) sum = T{0};
    T* row = panel;
    for (std::size_t i = 0; i < length; ++i, row += kVectors * kStep) {
      const Batch<T> current_value(current[i]), next_value(next[i]);
      for (std::size_t j = 0; j < kVectors; ++j) {
        const Batch<T> updated = xsimd::fnma(current_value, overlaps[j], load(row + j * kStep));
        store(row + j * kStep, updated);
        sums[j] = xsimd::fma(next_value, updated, sums[j]);
      }
    }
    for (std::size_t j = 0; j < kVectors; ++j) overlaps[j] = sums[j];
    current = next;
    if (k > 1) next -= length + 2;
  }
}

template <class T>
void expand_axes(const Reflections<T>& reflections, const std::uint16_t* coordinates, T* panel,
                 MatrixView<float> out) {
  constexpr std::size_t kWidth = kVectors * kLanes<T>;
  const std::size_t n_features = reflections.n_features;
  for (std::size_t first = 0; first < kBasisPanel; first += kWidth) {
    __builtin_memset(panel, 0, n_features * kWidth * sizeof(T));
    std::size_t lowest = n_features;
    for (std::size_t j = first; j < smaller(out.cols, first + kWidth); ++j) {
      panel[coordinates[j] * kWidth + j - first] = 1;
      lowest = smaller<std::size_t>(lowest, coordinates[j]);
    }
    // A reflection that is too short to include any of these coordinates changes nothing.
    const std::size_t count = smaller(reflections.count, n_features - lowest);
    if (count > 0) reflect_panel(reflections.vectors, count, n_features, panel);
    for (std::size_t i = 0; i < n_features; ++i) {
      for (std::size_t j = 0; j < kWidth; ++j)
        out.data[i * out.stride + first + j] = static_cast<float>(panel[i * kWidth + j]);
    }
  }
}

}  // namespace

const BasisKernels BasisKernels::FEATPRESS_KERNEL_SET{{expand_axes<float>}, {expand_axes<double>}};

}  // namespace featpress::kernels
