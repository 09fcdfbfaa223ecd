#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "featpress/matrix_view.hpp"
#include "featpress/sparse_view.hpp"

namespace featpress {

namespace projection {
struct Operators;
}

enum class ProjectionMethod : std::uint8_t {
  fast,  ///< Sign flips and Hadamard transforms: no stored matrix, one pass over the input.
  haar,  ///< Orthonormalised Gaussian vectors: a stored matrix, m multiply-adds a non-zero.
};

/// A random (n_components, n_features) matrix Φ′ with orthonormal rows. The shape, seed and method
/// name the same matrix on every machine and in every release.
///
/// Copies share their tables, and any number of threads may use one projection. A row's result has
/// the same bits in any batch. A row with NaN or infinity throws std::invalid_argument, and leaves
/// the output unspecified. Input and output must not overlap.
class OrthoProjection {
 public:
  static constexpr std::size_t kMaxFeatures = std::size_t{1} << 48;
  static constexpr std::size_t kMaxComponents = std::size_t{1} << 28;

  /// Needs 1 ≤ n_components ≤ n_features. Throws std::bad_alloc, before allocating, if the tables
  /// do not fit in memory; `haar` takes 12 bytes for each entry of the matrix.
  OrthoProjection(std::size_t n_features, std::size_t n_components, std::uint64_t seed = 0,
                  ProjectionMethod method = ProjectionMethod::fast, unsigned threads = 1);

  std::size_t n_features() const { return n_features_; }
  std::size_t n_components() const { return n_components_; }
  std::uint64_t seed() const { return seed_; }
  ProjectionMethod method() const { return method_; }

  /// y = Φ′x for each row: x is (rows, n_features) and y is (rows, n_components).
  void transform(MatrixView<const float> x, MatrixView<float> y, unsigned threads = 1) const;
  void transform(MatrixView<const double> x, MatrixView<double> y, unsigned threads = 1) const;
  void transform(MatrixView<const std::uint8_t> x, MatrixView<float> y, unsigned threads = 1) const;
  void transform(MatrixView<const std::uint16_t> x, MatrixView<float> y,
                 unsigned threads = 1) const;
  void transform(MatrixView<const std::uint32_t> x, MatrixView<float> y,
                 unsigned threads = 1) const;
  void transform(MatrixView<const std::int32_t> x, MatrixView<float> y, unsigned threads = 1) const;
  void transform(MatrixView<const std::int64_t> x, MatrixView<float> y, unsigned threads = 1) const;

  /// The same for sparse rows, at a cost that follows their non-zeros and not n_features.
  /// T is float or double, and Index is std::int32_t or std::int64_t.
  template <class T, class Index>
  void transform(const SparseView<T, Index>& x, MatrixView<T> y, unsigned threads = 1) const;

  /// x = Φ′ᵀy for each row: y is (rows, n_components) and x is (rows, n_features).
  void adjoint(MatrixView<const float> y, MatrixView<float> x, unsigned threads = 1) const;
  void adjoint(MatrixView<const double> y, MatrixView<double> x, unsigned threads = 1) const;

  /// Writes Φ′ to `out`, which is (n_components, n_features).
  void matrix(MatrixView<double> out, unsigned threads = 1) const;

  /// Whether both have the same shape, seed and method.
  bool operator==(const OrthoProjection& other) const;

 private:
  friend class HistogramSketch;

  std::size_t n_features_, n_components_;
  std::uint64_t seed_;
  ProjectionMethod method_;
  std::shared_ptr<const projection::Operators> operators_;
};

}  // namespace featpress
