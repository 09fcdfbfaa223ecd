#include "kernels/vector.hpp"
#include "testing.hpp"

namespace featpress::kernels {
namespace {

using testing::compute_max_error;
using testing::make_random;

TEST_CASE("normalize scales to the target norm and pads with zeros") {
  testing::for_each_set_and_length([](std::size_t length) {
    auto values = make_random<float>(length, 1);
    double squared_norm = 0;
    for (const double value : values) squared_norm += value * value;
    values.resize(round_up(length, 16), 0.0F);
    Buffer<float> actual(values.size() + 16, 7.0F);
    const float scale = active<VectorKernels>().normalize(values.data(), values.size(), 3,
                                                          actual.data(), actual.size());
    std::vector<double> expected(actual.size());
    for (std::size_t j = 0; j < length; ++j) expected[j] = 3 * values[j] / std::sqrt(squared_norm);
    CHECK(scale == doctest::Approx(3 / std::sqrt(squared_norm)));
    CHECK(compute_max_error(actual, expected) < 1e-5);
  });
}

TEST_CASE("synthesize, raise and restore follow their formulas, and write no further") {
  testing::for_each_set_and_length([](std::size_t length) {
    const auto values = make_random<float>(length, 1), mean = make_random<float>(length, 2),
               bounds = make_random<float>(length, 3);
    const auto center = make_random<double>(length, 4);
    std::vector<double> expected(length + 1, 7);
    for (std::size_t j = 0; j < length; ++j)
      expected[j] = center[j] + 0.5 * std::max(2 * values[j] + mean[j], bounds[j]);
    std::vector<float> actual(length + 1, 7);
    const VectorKernels& calls = active<VectorKernels>();
    calls.synthesize(values.data(), length, 2, mean.data(), actual.data());
    calls.raise(bounds.data(), length, actual.data());
    calls.restore(actual.data(), length, 0.5, center.data(), actual.data());
    CHECK(compute_max_error(actual, expected) < 1e-6);
  });
}

TEST_CASE("synthesize and restore keep every value finite") {
  testing::for_each_set_and_length([](std::size_t length) {
    constexpr float kLargest = std::numeric_limits<float>::max();
    const std::vector<double> center(length);
    std::vector<float> values(length, -4);
    active<VectorKernels>().synthesize(values.data(), length, kLargest, nullptr, values.data());
    CHECK(values == std::vector<float>(length, -kMaxVectorValue));
    active<VectorKernels>().restore(values.data(), length, 1e9, center.data(), values.data());
    CHECK(values == std::vector<float>(length, -kLargest));
  });
}

}  // namespace
}  // namespace featpress::kernels
