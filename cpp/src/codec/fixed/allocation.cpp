#include "codec/fixed/allocation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

namespace featpress::fixed {
namespace {

/// The error of extra bits is this times 4^-extra_bits.
constexpr double kCellVariance = 0.0135;

/// At 6 bits, a full head has less error than a full tail.
int get_fewest_head_bits(int depth) {
  return depth >= 6 ? kMaxHeadBits : std::max(depth - kMaxTailBits, 0);
}

BitGroup split_depth(int depth, int head_bits) {
  const auto rest = static_cast<std::uint8_t>(depth - head_bits);
  const bool is_trellis = depth <= kMaxTrellisDepth;
  return {1, static_cast<std::uint8_t>(head_bits), is_trellis ? rest : std::uint8_t{0},
          is_trellis ? std::uint8_t{0} : rest};
}

/// Raises `levels` by `step_count` steps in all, each time where get_benefit(j, levels[j]) is
/// highest, with ties going to the lowest j. A negative benefit marks a level that cannot rise.
void raise_greedily(std::vector<int>& levels, std::size_t step_count, const auto& get_benefit) {
  std::priority_queue<std::pair<double, std::ptrdiff_t>> queue;
  const auto offer = [&](std::size_t j) {
    const double benefit = get_benefit(j, levels[j]);
    if (benefit >= 0) queue.emplace(benefit, -static_cast<std::ptrdiff_t>(j));
  };
  for (std::size_t j = 0; j < levels.size(); ++j) offer(j);
  for (; step_count > 0 && !queue.empty(); --step_count) {
    const auto j = static_cast<std::size_t>(-queue.top().second);
    queue.pop();
    ++levels[j];
    offer(j);
  }
}

std::vector<BitGroup> group_depths(const std::vector<int>& depths, std::size_t head_bit_count,
                                   const auto& get_head_benefit) {
  std::vector<int> heads(depths.size());
  std::ranges::transform(depths, heads.begin(), get_fewest_head_bits);
  const std::size_t required = std::accumulate(heads.begin(), heads.end(), std::size_t{0});
  raise_greedily(heads, head_bit_count - std::min(required, head_bit_count),
                 [&](std::size_t j, int head) {
                   return head < std::min(depths[j], kMaxHeadBits) ? get_head_benefit(j, head) : -1;
                 });
  std::vector<BitGroup> groups;
  for (std::size_t j = 0; j < depths.size() && depths[j] > 0; ++j) {
    if (j > 0 && depths[j] == depths[j - 1] && heads[j] == heads[j - 1]) {
      ++groups.back().count;
    } else {
      groups.push_back(split_depth(depths[j], heads[j]));
    }
  }
  return groups;
}

}  // namespace

double get_error(const BitGroup& group, int window_bits) {
  if (group.extra_bits > 0) return std::ldexp(kCellVariance, -2 * group.extra_bits);
  return group.get_depth() > 0 ? get_table(window_bits, group.head_bits, group.tail_bits).error : 1;
}

std::vector<double> make_descending(std::span<const double> variances) {
  std::vector<std::pair<double, std::size_t>> pools;  // The mean and size of each.
  for (const double variance : variances) {
    pools.emplace_back(variance, 1);
    while (pools.size() > 1 && pools[pools.size() - 2].first < pools.back().first) {
      const auto [mean, size] = pools.back();
      pools.pop_back();
      pools.back().second += size;
      pools.back().first += (mean - pools.back().first) * static_cast<double>(size) /
                            static_cast<double>(pools.back().second);
    }
  }
  std::vector<double> descending;
  for (const auto& [mean, size] : pools) descending.insert(descending.end(), size, mean);
  return descending;
}

std::vector<BitGroup> allocate_bits(std::span<const double> variances, std::size_t bit_count,
                                    std::size_t head_bit_count) {
  std::array<double, kMaxDepth + 1> errors{};
  for (int depth = 0; depth <= kMaxDepth; ++depth)
    errors[depth] =
        get_error(split_depth(depth, get_fewest_head_bits(depth)), kernels::kShortWindow);
  std::vector<int> depths(variances.size());
  raise_greedily(depths, bit_count, [&](std::size_t j, int depth) {
    return depth < kMaxDepth ? variances[j] * (errors[depth] - errors[depth + 1]) : -1;
  });
  return group_depths(depths, head_bit_count, [&](std::size_t j, int head) {
    return variances[j] * (get_error(split_depth(head, head), kernels::kShortWindow) -
                           get_error(split_depth(head + 1, head + 1), kernels::kShortWindow));
  });
}

std::vector<BitGroup> allocate_equal_bits(std::size_t coefficient_count, std::size_t bit_count,
                                          std::size_t head_bit_count) {
  bit_count = std::min(bit_count, coefficient_count * kMaxDepth);
  std::vector<int> depths(coefficient_count, static_cast<int>(bit_count / coefficient_count));
  for (std::size_t j = 0; j < bit_count % coefficient_count; ++j) ++depths[j];
  return group_depths(depths, head_bit_count,
                      [](std::size_t, int head) -> double { return kMaxHeadBits - head; });
}

}  // namespace featpress::fixed
