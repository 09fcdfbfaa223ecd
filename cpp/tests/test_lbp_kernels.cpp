#include <bit>
#include <numbers>

#include "featpress/lbp.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/lbp.hpp"
#include "testing.hpp"

namespace featpress::kernels {
namespace {

using namespace testing;

/// The pattern at (row, col) in exact integers, with offsets in units of 10⁻⁵ pixels.
template <class Pixel>
std::uint32_t compute_pattern(MatrixView<const Pixel> image, std::int64_t row, std::int64_t col,
                              const LbpOptions& options) {
  constexpr std::int64_t kUnit = 100'000;
  const auto get_pixel = [&](std::int64_t y, std::int64_t x) {
    return static_cast<std::int64_t>(image(y, x));
  };
  std::uint32_t pattern = 0;
  for (std::size_t point = 0; point < options.points; ++point) {
    const double angle = 2 * std::numbers::pi * point / options.points;
    const std::int64_t y = row * kUnit - std::llrint(options.radius * std::sin(angle) * kUnit);
    const std::int64_t x = col * kUnit + std::llrint(options.radius * std::cos(angle) * kUnit);
    std::int64_t blend = 0;
    for (int corner = 0; corner < 4; ++corner) {
      const std::int64_t top = y / kUnit + corner / 2, left = x / kUnit + corner % 2;
      const std::int64_t weight =
          (kUnit - std::abs(y - top * kUnit)) * (kUnit - std::abs(x - left * kUnit));
      if (weight > 0) blend += weight * get_pixel(top, left);
    }
    pattern |= std::uint32_t{blend >= get_pixel(row, col) * kUnit * kUnit} << point;
  }
  return pattern;
}

TEST_CASE_TEMPLATE("patterns match exact bilinear interpolation", Pixel, std::uint8_t,
                   std::uint16_t, float, double) {
  for_each_set_and_length([](std::size_t width) {
    for (const LbpOptions& options : {LbpOptions{}, LbpOptions{.points = 13, .radius = 2.5}}) {
      for (const double level_count : {3, 256}) {  // Few levels give many ties.
        const LBP lbp(options);
        const std::size_t margin = lbp.margin(), rows = 2 + 2 * margin, cols = width + 2 * margin;
        const auto levels = make_random<int>(rows * cols, width, 0, level_count);
        const std::vector<Pixel> pixels(levels.begin(), levels.end());
        const MatrixView<const Pixel> image{pixels.data(), rows, cols};
        std::vector<std::uint32_t> actual(2 * width), expected(2 * width);
        lbp.codes(image, {actual.data(), 2, width});
        for (std::size_t i = 0; i < expected.size(); ++i)
          expected[i] = compute_pattern(image, margin + i / width, margin + i % width, options);
        CHECK(actual == expected);
      }
    }
  });
}

TEST_CASE("mappings match their definitions on every pattern of 9 points") {
  constexpr std::uint32_t kPoints = 9, kAll = (1 << kPoints) - 1;
  const auto rotate = [](std::uint32_t bits, std::uint32_t turns) {
    return (bits << turns | bits >> (kPoints - turns)) & kAll;
  };
  std::vector<std::uint32_t> ror, uniform, nri_uniform;
  for (std::uint32_t pattern = 0; pattern <= kAll; ++pattern) {
    const std::uint32_t ones = std::popcount(pattern);
    std::uint32_t best = 0;  // The number of left rotations that minimizes the pattern.
    for (std::uint32_t turns = 1; turns < kPoints; ++turns) {
      if (rotate(pattern, turns) < rotate(pattern, best)) best = turns;
    }
    const bool is_uniform = rotate(pattern, best) == (1U << ones) - 1;
    ror.push_back(rotate(pattern, best));
    uniform.push_back(is_uniform ? ones : kPoints + 1);
    const std::uint32_t run_code = ones == 0 ? 0 : 1 + (ones - 1) * kPoints + best;
    nri_uniform.push_back(is_uniform ? run_code : kPoints * (kPoints - 1) + 2);
  }
  for_each_instruction_set([&] {
    const auto apply = [](void (*mapping)(const LbpRun&)) {
      std::vector<std::uint32_t> patterns(kAll + 1 + kLbpOverrun);
      for (std::uint32_t i = 0; i <= kAll; ++i) patterns[i] = i;
      mapping({nullptr, kPoints, 0, kAll + 1, patterns.data()});
      patterns.resize(kAll + 1);
      return patterns;
    };
    CHECK(apply(active<LbpKernels>().map_ror) == ror);
    CHECK(apply(active<LbpKernels>().map_uniform) == uniform);
    CHECK(apply(active<LbpKernels>().map_nri_uniform) == nri_uniform);
  });
}

TEST_CASE("tally counts codes and weigh scales the counts") {
  for_each_set_and_length([](std::size_t length) {
    const auto codes = make_random<std::uint32_t>(length, 0, 0, length / 2.0);
    const auto offsets = make_random<std::uint32_t>(length, 1, 0, length / 2.0);
    std::vector<std::uint32_t> counts(length), expected(length);
    for (std::size_t i = 0; i < length; ++i) ++expected[offsets[i] + codes[i]];
    active<LbpKernels>().tally(codes.data(), offsets.data(), length, counts.data());
    CHECK(counts == expected);

    for (const bool root : {false, true}) {
      std::vector<float> weighted(length);
      active<LbpKernels>().weigh(counts.data(), length, 0.25f, root, weighted.data());
      for (std::size_t i = 0; i < length; ++i)
        CHECK(weighted[i] == doctest::Approx(std::pow(counts[i] / 4.0, root ? 0.5 : 1)));
    }
  });
}

}  // namespace
}  // namespace featpress::kernels
