// The product and moment kernels, through the functions that pack their operands. The spectral
// kernels are the loops of test_eigensolver.cpp.
#include "kernels/moments.hpp"
#include "linalg/moments.hpp"
#include "linalg/product.hpp"
#include "testing.hpp"

namespace featpress {
namespace {

using namespace testing;

TEST_CASE_TEMPLATE("multiply: partial tiles, depth blocks, a transposed operand and accumulation",
                   T, float, double) {
  for_each_set_and_length([](std::size_t cols) {
    const std::size_t rows = 1 + cols % 14;
    for (const std::size_t depth : {1, 7, 300}) {
      const auto a = make_random<T>(depth * rows, 0), b = make_random<T>(depth * cols, 1);
      auto c = make_random<T>(rows * cols, 2);
      const bool accumulate = depth == 7;
      std::vector<double> expected(c.size());
      for (std::size_t i = 0; i < c.size(); ++i) {
        expected[i] = accumulate ? c[i] : 0;
        for (std::size_t k = 0; k < depth; ++k)
          expected[i] += 0.5 * a[k * rows + i / cols] * b[k * cols + i % cols];
      }
      multiply<T>(transposed(MatrixView<const T>{a.data(), depth, rows}),
                  MatrixView<const T>{b.data(), depth, cols}, {c.data(), rows, cols},
                  {.scale = 0.5, .accumulate = accumulate});
      CHECK(compute_max_error(c, expected) < kTolerance<T>);
    }
  });
}

TEST_CASE_TEMPLATE("row_moments and coordinates", T, float, std::uint8_t) {
  for_each_set_and_length([](std::size_t n) {
    const auto values = make_random<T>(100 * n, 0, 0, 256);
    const MatrixView<const T> rows{values.data(), 100, n};
    const auto indices = make_random<std::size_t>(37, 1, 0, 100);
    std::vector<double> mean(n), scatter(n * n);
    for (const std::size_t row : indices) {
      for (std::size_t j = 0; j < n; ++j) mean[j] += rows(row, j) / 37.0;
    }
    for (const std::size_t row : indices) {
      for (std::size_t i = 0; i < n * n; ++i)
        scatter[i] += (rows(row, i / n) - mean[i / n]) * (rows(row, i % n) - mean[i % n]);
    }
    const Moments moments = row_moments(rows, indices);
    CHECK(compute_max_error(moments.mean, mean) < 1e-4);
    CHECK(compute_max_error(moments.scatter, scatter) < (std::is_integral_v<T> ? 1e-8 : 0.2));

    const auto center = make_random<float>(n, 2, 0, 256), axes = make_random<float>(37 * n, 3);
    std::vector<const T*> row_pointers;
    std::vector<const float*> directions;
    std::vector<double> expected(37);
    for (std::size_t i = 0; i < 37; ++i) {
      row_pointers.push_back(rows.row(indices[i]));
      directions.push_back(&axes[i * n]);
      for (std::size_t j = 0; j < n; ++j)
        expected[i] += (row_pointers[i][j] - double{center[j]}) * directions[i][j];
    }
    std::vector<float> actual(37);
    kernels::row_kernels<T>().coordinates(row_pointers.data(), 37, n, center.data(),
                                          directions.data(), actual.data());
    CHECK(compute_max_error(actual, expected) < 1e-3);
  });
}

}  // namespace
}  // namespace featpress
