#include <array>

#include "codec/fixed/bit_string.hpp"
#include "codec/fixed/row_code.hpp"
#include "testing.hpp"

namespace featpress::fixed {
namespace {

using kernels::TrellisStep;

double compute_cost(const TrellisStep& step, std::uint32_t window) {
  const double error = step.target - std::floor(step.shape[window] * (step.weight / 32768.0) + 0.5);
  return std::floor(error * error / 32768 + 0.5);
}

/// Dynamic programming over whole windows, in double.
double find_least_cost(std::span<const TrellisStep> steps, int window_bits, std::uint32_t first) {
  const std::uint32_t window_count = 1U << window_bits;
  std::vector<double> costs(window_count, 1e30);
  costs[first] = 0;
  for (const TrellisStep& step : steps) {
    std::vector<double> next(window_count, 1e30);
    for (std::uint32_t path = 0; path < window_count << step.tail_bits; ++path) {
      const std::uint32_t window = path % window_count;
      next[window] =
          std::min(next[window], costs[path >> step.tail_bits] + compute_cost(step, window));
    }
    costs = next;
  }
  return std::ranges::min(costs);
}

TEST_CASE("the bit-shift Viterbi search finds a cheapest path") {
  testing::for_each_set_and_length([](std::size_t length) {
    for (const int window_bits : {kernels::kShortWindow, kernels::kLongWindow}) {
      const auto shape = testing::make_random<std::int16_t>(1024, length, -32000, 32000);
      const auto targets = testing::make_random<std::int16_t>(length, 1, -3000, 3000);
      const auto tails = testing::make_random<std::int32_t>(length, 2, 1, 4);
      std::vector<TrellisStep> steps;
      steps.reserve(length);
      for (std::size_t j = 0; j < length; ++j)
        steps.push_back({shape.data(), targets[j], 4000, tails[j]});
      std::vector<std::uint16_t> history(length << (window_bits - 1)), windows(length);
      const std::uint32_t first = 0xA7;
      kernels::active<kernels::FixedCodeKernels>().search(steps.data(), length, window_bits, first,
                                                          history.data(), windows.data());

      double cost = 0;
      for (std::size_t j = 0; j < length; ++j) {
        const std::uint32_t previous = j > 0 ? windows[j - 1] : first;
        REQUIRE(std::uint32_t{windows[j]} / (1U << tails[j]) ==
                previous % (1U << (window_bits - tails[j])));
        cost += compute_cost(steps[j], windows[j]);
      }
      CHECK(cost == find_least_cost(steps, window_bits, first));
    }
  });
}

TEST_CASE("a row code decodes as its bit fields say") {
  testing::for_each_set_and_length([](std::size_t length) {
    const auto count = static_cast<std::uint32_t>(length);
    const std::vector<BitGroup> groups{
        {count, 4, 3, 0}, {3, 3, 0, 0}, {count, 1, 2, 0}, {count, 0, 1, 0}};
    const auto deviations = testing::make_random<float>(3 * length + 3, 0, 1, 2);
    const RowCode code(groups, deviations, kernels::kShortWindow);
    const std::size_t byte_count = ceil_div(code.get_bit_count(), 8);
    Workspace workspace(byte_count, deviations.size());
    std::ranges::copy(testing::make_random<std::uint8_t>(byte_count, length, 0, 256),
                      workspace.get_code());
    code.decode(workspace);

    std::vector<float> expected;
    std::size_t head_end = 0, tail_end = code.get_head_bit_count();
    for (const BitGroup& group : groups) {
      for (std::size_t i = 0; i < group.count; ++i) {
        const auto cell = get_table(8, group.head_bits, group.tail_bits)
                              .cells[read_bits(workspace.get_code(), head_end, group.head_bits)];
        head_end += group.head_bits;
        tail_end += group.tail_bits;
        const float shape =
            group.tail_bits > 0
                ? cell.shape[read_bits(workspace.get_code(), tail_end - 8, 8)] / 32768.0F
                : 0;
        expected.push_back(deviations[expected.size()] * (cell.center + cell.width * shape));
      }
    }
    CHECK(testing::compute_max_error(std::span(workspace.get_values(), expected.size()),
                                     expected) == 0);
  });
}

TEST_CASE("appended bit fields are read back, most significant bit first") {
  std::array<std::uint8_t, 16> code{0xFF};
  BitAppender bits(code.data(), 2);
  bits.append(0b001, 3);
  bits.append(0xABCDE, 20);
  CHECK(code[0] == 0b11001101);
  CHECK(read_bits(code.data(), 5, 20) == 0xABCDE);
  CHECK(read_bits(code.data(), 25, 32) == 0);
}

}  // namespace
}  // namespace featpress::fixed
