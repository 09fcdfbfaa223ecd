#include <numeric>

#include "mixture/selector.hpp"
#include "testing.hpp"

namespace featpress::mixture {
namespace {

using testing::compute_max_error;
using testing::make_random;

template <class T>
void check_centering(std::size_t n, kernels::Compander compander) {
  const auto values = make_random<T>(3 * n, n, std::is_integral_v<T> ? 0 : -50, 200);
  const auto mean = make_random<float>(n, 1);
  const std::uint32_t order[] = {2, 0, 1};
  Buffer<float> out(3 * n);
  kernels::ValueRange range;
  Rows(MatrixView<const T>{values.data(), 3, n})
      .center(order, compander, mean.data(), 0.5f, {out.data(), 3, n}, range);
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double y = 2 * out[i] + mean[i % n];
    REQUIRE(y * (compander.slope + compander.bend * std::abs(y)) ==
            doctest::Approx(values[order[i / n] * n + i % n]).epsilon(1e-4));
  }
  CHECK((range.lowest == std::ranges::min(values) && range.highest == std::ranges::max(values)));
}

TEST_CASE("centering inverts the compander's definition") {
  testing::for_each_set_and_length([](std::size_t n) {
    check_centering<float>(n, {});
    check_centering<float>(n, {0.2f, 0.01f});
    check_centering<std::uint8_t>(n, {0.2f, 0.01f});
  });
}

TEST_CASE("postprocessing, column scaling and transposition match their formulas") {
  const kernels::Postprocessing settings{true, {1, 5}, {0.5f, -0.1f}, {0.5f, 0.02f}, {0, 9}};
  testing::for_each_set_and_length([&](std::size_t n) {
    const auto& calls = kernels::active<kernels::CoefficientKernels>();
    const std::size_t stride = get_padded_length(n);
    const auto rows = make_random<float>(16 * stride, n, -5, 15),
               mean = make_random<float>(stride, 1);
    Buffer<float> out(n + 1, -1.0f), expected(out), scaled(rows), transposed(16 * stride);
    float* const pointers[] = {out.data()};
    calls.postprocess(settings, {rows.data(), 1, n, stride}, mean.data(), pointers);
    calls.scale_columns({scaled.data(), 16, n, stride}, mean.data());
    calls.transpose({rows.data(), 16, n, stride}, transposed.data(), 16);
    for (std::size_t j = 0; j < n; ++j) {
      float x = rows[j] + mean[j];
      x += 0.5f * std::max(1 - x, 0.0f) - 0.1f * std::max(5 - x, 0.0f);
      expected[j] = std::clamp(x * (0.5f + 0.02f * std::abs(x)), 0.0f, 9.0f);
      REQUIRE(scaled[7 * stride + j] == rows[7 * stride + j] * mean[j]);
      REQUIRE(transposed[j * 16 + 7] == rows[7 * stride + j]);
    }
    CHECK(compute_max_error(out, expected) < 1e-5);
  });
}

TEST_CASE("choose_scales finds the scale of lowest cost") {
  testing::for_each_set_and_length([](std::size_t n) {
    const std::size_t stride = get_padded_length(n);
    Buffer<float> row = make_random<float>(n, n, -4, 4);
    row.resize(stride, 0.0f);
    const auto precisions = make_random<float>(stride, 2, 0.1, 1);
    kernels::ScaleModels models{precisions.data(), {}, {}, {}, 2};
    std::vector<double> costs;
    for (std::size_t s = 0; s < kernels::kScales; ++s) {
      models.factors[s] = std::ldexp(8.0f, -static_cast<int>(s));
      models.costs[s] = 0.35f * static_cast<float>(s * n);
      models.coded_lengths[s] = static_cast<std::uint32_t>(n / 2);
      costs.push_back(models.costs[s]);
      for (std::size_t k = 0; k < n; ++k)
        costs[s] += row[k] * row[k] * std::min(precisions[k] * models.factors[s], 2.0f);
    }
    kernels::ScaleChoice choice{};
    kernels::active<kernels::CoefficientKernels>().choose_scales(models, {row.data(), 1, n, stride},
                                                                 &choice);
    const auto sum_squares_from = [&](std::size_t first) {
      return doctest::Approx(std::inner_product(&row[first], row.data() + n, &row[first], 0.0));
    };
    CHECK(choice.scale == std::ranges::min_element(costs) - costs.begin());
    CHECK(choice.cost == doctest::Approx(std::ranges::min(costs)));
    CHECK(choice.energy == sum_squares_from(0));
    CHECK(choice.uncoded_energy == sum_squares_from(n / 2));
  });
}

// Clusters 2i and 2i + 1 share a mean, and differ in which half of the axes has the large variance.
TEST_CASE("the selector finds the planted cluster by its mean and its variances") {
  constexpr std::size_t kClusterCount = 18, kRowCount = 45;
  testing::for_each_set_and_length([](std::size_t n) {
    if (n < 7) return;
    Clusters clusters{
        0, std::vector<float>(n), {}, normalize_frequencies(std::vector<double>(kClusterCount, 1))};
    const auto get_deviation = [&](std::size_t c, std::size_t k) {
      return (c + k) % 2 ? 0.5f : 0.06f;
    };
    for (std::size_t c = 0; c < kClusterCount; ++c) {
      const auto offset = make_random<std::int16_t>(n, c / 2, -1000, 1000);
      clusters.list.push_back({0, 0.002f, {offset.begin(), offset.end()}, {}});
      for (std::size_t k = 0; k < n; ++k)
        clusters.list[c].levels.push_back(variance_to_level(std::pow(get_deviation(c, k), 2)));
    }
    Buffer<float> rows = make_random<float>(kRowCount * n, n);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::size_t c = i / n % kClusterCount, j = i % n;  // Axis k is coordinate n - 1 - k.
      rows[i] = 0.002f * static_cast<float>(clusters.list[c].offset[j]) +
                std::copysign(get_deviation(c, n - 1 - j), rows[i]);
    }
    std::vector<std::uint16_t> best(kRowCount), second(kRowCount);
    Selector(clusters, [&](std::size_t) {
      return expand_basis<float>({.n_features = n});
    }).select(Rows(MatrixView<const float>{rows.data(), kRowCount, n}), 0, best, second);
    for (std::size_t i = 0; i < kRowCount; ++i) {
      REQUIRE(best[i] == i % kClusterCount);
      REQUIRE(second[i] != best[i]);
    }
  });
}

}  // namespace
}  // namespace featpress::mixture
