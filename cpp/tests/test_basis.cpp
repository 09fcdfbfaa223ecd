#include <numeric>

#include "linalg/decompositions.hpp"
#include "mixture/rows.hpp"
#include "mixture/transform.hpp"
#include "testing.hpp"

namespace featpress::mixture {
namespace {

using testing::make_random;

Basis make_basis(std::size_t n, std::size_t rank) {
  Basis basis{.n_features = n, .rank = rank};
  const auto directions = make_random<std::int16_t>(basis.count_values(rank), n, -127, 128);
  basis.directions.assign(directions.begin(), directions.end());
  basis.remainder_order.resize(n - rank);
  std::iota(basis.remainder_order.begin(), basis.remainder_order.end(), 0);
  return basis;
}

/// The coefficients of `row`, by applying one reflection at a time.
std::vector<double> compute_coefficients(const Basis& basis, std::vector<double> row) {
  for (std::size_t k = 0; k < basis.rank; ++k) {
    const std::int16_t* direction = &basis.directions[basis.count_values(k)];
    std::vector<double> v(direction, direction + (basis.n_features - k));
    v.back() += std::copysign(std::sqrt(dot(v.data(), v.data(), v.size())), v.back());
    const double factor =
        2 * dot(v.data(), row.data(), v.size()) / dot(v.data(), v.data(), v.size());
    for (std::size_t i = 0; i < v.size(); ++i) row[i] -= factor * v[i];
  }
  std::vector<double> coefficients;
  for (const std::uint16_t coordinate : basis.list_coordinates())
    coefficients.push_back(row[coordinate]);
  return coefficients;
}

TEST_CASE("expand_basis matches the reflections") {
  testing::for_each_set_and_length([](std::size_t n) {
    for (const std::size_t rank : {std::size_t{0}, n / 2, n - 1}) {
      const Basis basis = make_basis(n, rank);
      for (const PaddedMatrix& axes : {expand_basis<float>(basis), expand_basis<double>(basis)}) {
        for (std::size_t i = 0; i < n; ++i) {
          std::vector<double> unit(n);
          unit[i] = 1;
          std::vector<double> expected = compute_coefficients(basis, unit);
          expected.resize(axes.view().stride);
          REQUIRE(testing::compute_max_error(std::span(axes.view().row(i), expected.size()),
                                             expected) < 5e-6);
        }
      }
    }
  });
}

TEST_CASE("16-bit, float and factored transforms match the reflections, and invert") {
  testing::for_each_set_and_length([](std::size_t n) {
    for (const std::size_t rank : {n / 4, n - 1}) {
      const Basis basis = make_basis(n, rank);
      const Transform forward(basis, Transform::Direction::forward),
          inverse(basis, Transform::Direction::inverse);
      const std::size_t count = 1 + n % 13, stride = get_padded_length(n);
      Buffer<float> rows(count * stride, 0.0f), coefficients(rows), restored(rows);
      const auto values = make_random<int>(count * n, n, -50, 50);
      for (std::size_t i = 0; i < values.size(); ++i)  // Row 2 overflows the 16-bit product.
        rows[i / n * stride + i % n] = static_cast<float>(values[i] * (i / n == 2 ? 300 : 1));
      const auto view = [&](Buffer<float>& buffer) {
        return MatrixView<float>{buffer.data(), count, n, stride};
      };
      Buffer<std::int32_t> scratch;
      forward.apply(view(rows), view(coefficients), 1, forward, scratch);
      inverse.apply(view(coefficients), view(restored), 1, forward, scratch);
      CHECK(testing::compute_max_error(restored, rows) < 0.1);
      for (std::size_t i = 0; i < count; ++i) {
        const auto expected =
            compute_coefficients(basis, {&rows[i * stride], &rows[i * stride] + n});
        CHECK(testing::compute_max_error(std::span(&coefficients[i * stride], n), expected) < 0.03);
      }
    }
  });
}

TEST_CASE("leading eigenvectors of a planted spectrum, and their rounded basis") {
  testing::for_each_set_and_length([](std::size_t n) {
    const PaddedMatrix planted = expand_basis<double>(make_basis(n, n - 1)).transpose();
    std::vector<double> spectrum(n), matrix(n * n);
    for (std::size_t k = 0; k < n; ++k) {
      spectrum[k] = 1e6 / static_cast<double>(1 + k);
      for (std::size_t i = 0; i < n * n; ++i)
        matrix[i] += spectrum[k] * planted.view()(k, i / n) * planted.view()(k, i % n);
    }
    const Buffer<float> vectors =
        compute_leading_eigenvectors({matrix.data(), n, n}, [&](std::span<const double> values) {
          CHECK(testing::compute_max_error(values, spectrum) < 1);
          return n;
        });
    const PaddedMatrix rounded =
        expand_basis<float>(round_basis({vectors.data(), n, n}, spectrum)).transpose();
    for (std::size_t k = 0; k < n; ++k) {
      const auto get_overlap = [&](const float* axis) {
        return std::abs(std::inner_product(axis, axis + n, planted.view().row(k), 0.0));
      };
      CHECK(std::abs(get_overlap(&vectors[k * n]) - 1) < 1e-4);
      CHECK(get_overlap(rounded.view().row(k)) > 0.999);
    }
  });
}

TEST_CASE("leading eigenvectors of equal eigenvalues are independent") {
  constexpr std::size_t kSize = 6;
  std::vector<double> matrix(kSize * kSize);
  for (std::size_t i = 0; i < kSize; ++i) matrix[i * (kSize + 1)] = i < 2 ? 3 : 1;
  const Buffer<float> v = compute_leading_eigenvectors({matrix.data(), kSize, kSize},
                                                       [](auto) { return std::size_t{2}; });
  CHECK(std::hypot(v[0], v[1]) == doctest::Approx(1));
  CHECK(std::abs(v[0] * v[kSize + 1] - v[1] * v[kSize]) > 0.01);
}

}  // namespace
}  // namespace featpress::mixture
