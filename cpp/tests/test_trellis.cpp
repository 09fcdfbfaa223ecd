#include "kernels/trellis.hpp"
#include "testing.hpp"

namespace featpress::kernels {
namespace {

using testing::make_random;

/// The multiple of half a step that an index stands for in an even or odd state.
double dequantize(int index, int is_odd) {
  return index == 0 ? 0 : std::copysign(2 * std::abs(index) - is_odd, index);
}

/// The least squared error of any path through the trellis, by dynamic programming over all
/// indices.
double compute_min_error(std::span<const double> values) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<double> errors(1 << kStateBits, kInfinity);
  errors[0] = 0;
  for (const double value : values) {
    std::vector<double> next(errors.size(), kInfinity);
    for (int state = 0; state < std::ssize(errors); ++state) {
      for (int index = -20; index <= 20; ++index) {
        double& error = next[get_next_state(state, index)];
        error = std::min(error, errors[state] + std::pow(value - dequantize(index, state & 1), 2));
      }
    }
    errors = next;
  }
  return std::ranges::min(errors);
}

struct Problem {
  Problem(std::size_t lane_count, std::size_t depth, double low, double high)
      : values(make_random<float>(depth * kMaxLanes, depth, low, high)),
        coded_lengths(kMaxLanes, 0),
        contexts(values.size(), -0x10000),
        indices(values.size(), 0),
        group{lane_count,      depth,         coded_lengths.data(),
              contexts.data(), values.data(), indices.data()} {
    for (std::size_t lane = 0; lane < lane_count; ++lane) {
      const std::size_t length = depth - lane % std::min<std::size_t>(depth, 3);
      coded_lengths[lane] = static_cast<std::int32_t>(length);
      for (std::size_t k = 0; k < length; ++k) contexts[k * kMaxLanes + lane] = 20;
    }
  }

  Buffer<float> values;
  Buffer<std::int32_t> coded_lengths, contexts, indices;
  LaneGroup group;
};

TEST_CASE("Viterbi finds a valid path of minimal error") {
  const Buffer<std::int32_t> costs(std::size_t{kTableLevels} * kWindows, 0);
  testing::for_each_set_and_length([&](std::size_t depth) {
    const std::size_t lane_count = 1 + depth * 5 % kMaxLanes;
    Problem problem(lane_count, depth, 1, 15);
    for (std::size_t i = 0; i < problem.values.size(); i += 3) problem.values[i] *= -1;
    active<TrellisKernels>().quantize(costs.data(), problem.group, 2, 0.42f);
    for (std::size_t lane = 0; lane < lane_count; ++lane) {
      std::vector<double> values;
      double error = 0;
      for (int k = 0, state = 0; k < problem.coded_lengths[lane]; ++k) {
        const std::int32_t entry = problem.indices[k * kMaxLanes + lane];
        REQUIRE((entry & 1) == (state & 1));
        values.push_back(2 * problem.values[k * kMaxLanes + lane]);
        error += std::pow(values.back() - dequantize(entry >> 1, state & 1), 2);
        state = get_next_state(state, entry >> 1);
      }
      CHECK(error == doctest::Approx(compute_min_error(values)).epsilon(0.01));
    }
  });
}

TEST_CASE("Viterbi trades error for bits") {
  // In the first window, every multiple but zero costs 10 bits.
  const Buffer<std::int32_t> costs(std::size_t{kTableLevels} * kWindows,
                                   static_cast<std::int32_t>(0xA0A0A000));
  testing::for_each_instruction_set([&] {
    for (const float weight : {0.0f, 0.42f}) {
      Problem problem(1, 16, 1.1, 1.5);
      active<TrellisKernels>().quantize(costs.data(), problem.group, 1, weight);
      int nonzero_count = 0;
      for (std::size_t k = 0; k < 16; ++k)
        nonzero_count += problem.indices[k * kMaxLanes] >> 1 != 0;
      CHECK((weight == 0 ? nonzero_count > 12 : nonzero_count == 0));
    }
  });
}

}  // namespace
}  // namespace featpress::kernels
