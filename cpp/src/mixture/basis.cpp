#include "mixture/basis.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/coefficients.hpp"
#include "support/threads.hpp"

namespace featpress::mixture {
namespace {

/// Writes v such that I - v·vᵀ maps direction k onto the axis of its last coordinate.
template <class T>
void compute_reflection(const Basis& basis, std::size_t k, T* v) {
  const std::span direction(&basis.directions[basis.count_values(k)], basis.n_features - k);
  std::int64_t squared_norm = 0;
  for (const std::int16_t value : direction) squared_norm += std::int32_t{value * value};
  const double norm = std::sqrt(static_cast<double>(squared_norm)), last = direction.back();
  const auto scale = static_cast<T>(norm > 0 ? 1 / std::sqrt(norm * (norm + std::abs(last))) : 0);
  for (std::size_t i = 0; i < direction.size(); ++i) v[i] = static_cast<T>(direction[i]) * scale;
  v[direction.size() - 1] += static_cast<T>(std::copysign(norm, last)) * scale;
}

void append_direction(Basis& basis, std::span<const double> axis) {
  double largest = 1e-30;
  for (const double value : axis) largest = std::max(largest, std::abs(value));
  const double scale = (basis.rank < basis.fine_rank ? 32767 : 127) / largest;
  for (const double value : axis)
    basis.directions.push_back(static_cast<std::int16_t>(std::lrint(value * scale)));
  ++basis.rank;
}

}  // namespace

std::size_t Basis::count_bytes(std::size_t axis_count) const {
  return count_values(axis_count) + count_values(std::min(axis_count, fine_rank));
}

std::vector<std::uint16_t> Basis::list_coordinates() const {
  std::vector<std::uint16_t> coordinates(n_features);
  std::iota(coordinates.rbegin(), coordinates.rend(), 0);
  std::ranges::copy(remainder_order, &coordinates[rank]);
  return coordinates;
}

BlockReflector Basis::make_reflector(std::size_t begin, std::size_t end,
                                     BlockReflector::Order order) const {
  Buffer<float> values((end - begin) * (n_features - begin), 0.0f);
  const MatrixView<float> vectors{values.data(), end - begin, n_features - begin};
  for (std::size_t k = begin; k < end; ++k) compute_reflection(*this, k, vectors.row(k - begin));
  return {vectors, order};
}

// Eight bits leak about 10⁻⁴ of an axis's variance, spread evenly over the later axes. That matters
// where it is comparable to the variance of the weakest quarter.
std::size_t choose_fine_rank(std::span<const double> variances, double water_variance) {
  const std::size_t n = variances.size();
  const double tolerance = 0.1 * std::max(variances[3 * n / 4], water_variance);
  double leakage = 0;
  std::size_t fine_rank = n - 1;
  for (; fine_rank > 0; --fine_rank) {
    leakage += 1e-4 * variances[fine_rank - 1] / static_cast<double>(n);
    if (leakage > tolerance) break;
  }
  return fine_rank;
}

// Blocked Householder QR, in which each reflection is that of the rounded direction.
BlockReflector append_axes(Basis& basis, MatrixView<float> axes, std::size_t count,
                           unsigned threads) {
  const std::size_t first = basis.rank, length = basis.n_features - first;
  std::vector<double> reflections(count * length), axis(length);
  for (std::size_t k = 0; k < count; ++k) {
    std::copy_n(axes.row(first + k), length, axis.begin());
    for (std::size_t j = 0; j < k; ++j) {
      const double* const v = &reflections[j * length];
      const double overlap = dot(v, axis.data(), length);
      for (std::size_t i = 0; i < length; ++i) axis[i] -= overlap * v[i];
    }
    append_direction(basis, std::span(axis).first(length - k));
    compute_reflection(basis, first + k, &reflections[k * length]);
  }
  BlockReflector reflector =
      basis.make_reflector(first, basis.rank, BlockReflector::Order::first_to_last);
  reflector.apply(axes.slice(basis.rank, axes.rows), threads);
  poll_interrupt();
  return reflector;
}

Basis round_basis(MatrixView<const float> axes, std::span<const double> variances) {
  const std::size_t n = axes.rows;
  Basis basis{.n_features = n, .fine_rank = choose_fine_rank(variances)};
  Buffer<float> values(n * n);
  for (std::size_t k = 0; k < n; ++k) std::copy_n(axes.row(k), n, &values[k * n]);
  while (basis.rank + 1 < n)
    append_axes(basis, {values.data(), n, n}, std::min<std::size_t>(16, n - 1 - basis.rank));
  return basis;
}

PaddedMatrix PaddedMatrix::transpose() const {
  PaddedMatrix result(size_);
  kernels::active<kernels::CoefficientKernels>().transpose(view(), result.values_.data(), stride_);
  return result;
}

template <class T>
PaddedMatrix expand_basis(const Basis& basis) {
  const std::size_t n = basis.n_features;
  Buffer<T> vectors(basis.count_values(basis.rank) + basis.rank), scratch(n * kernels::kBasisPanel);
  for (std::size_t k = 0; k < basis.rank; ++k) {
    T* const v = &vectors[basis.count_values(k) + k];
    compute_reflection(basis, k, v);
    v[n - k] = 0;
  }
  const std::vector<std::uint16_t> coordinates = basis.list_coordinates();
  const kernels::BasisCalls<T>& calls = kernels::active<kernels::BasisKernels>();
  PaddedMatrix axes(n);
  for (std::size_t first = 0; first < n; first += kernels::kBasisPanel) {
    if (n > 512) poll_interrupt();
    calls.expand({vectors.data(), basis.rank, n}, &coordinates[first], scratch.data(),
                 axes.view().columns(first, std::min(n, first + kernels::kBasisPanel)));
  }
  return axes;
}

template PaddedMatrix expand_basis<float>(const Basis&);
template PaddedMatrix expand_basis<double>(const Basis&);

}  // namespace featpress::mixture
