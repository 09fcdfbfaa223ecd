// How a code's bits are shared among coefficients, and among head, tail and extra bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/fixed/tables.hpp"

namespace featpress::fixed {

/// A coefficient with more bits than head and tail can hold has a full head, no tail, and extra
/// bits that divide its cell uniformly.
constexpr int kMaxTrellisDepth = kMaxHeadBits + kMaxTailBits;
constexpr int kMaxDepth = 20;

/// Consecutive coefficients with the same bit counts.
struct BitGroup {
  std::uint32_t count;
  std::uint8_t head_bits, tail_bits, extra_bits;

  int get_depth() const { return head_bits + tail_bits + extra_bits; }
};

/// The mean squared error on unit Gaussian values.
double get_error(const BitGroup& group, int window_bits);

/// The closest sequence to `variances` that never ascends, by pooling adjacent violators.
std::vector<double> make_descending(std::span<const double> variances);

/// Gives each of `bit_count` bits to the coefficient whose error it reduces most, and makes at
/// least `head_bit_count` of them head bits where that is possible. `variances` never ascend.
/// Coefficients without bits are in no group.
std::vector<BitGroup> allocate_bits(std::span<const double> variances, std::size_t bit_count,
                                    std::size_t head_bit_count);

/// The same for equal variances, in integer arithmetic.
std::vector<BitGroup> allocate_equal_bits(std::size_t coefficient_count, std::size_t bit_count,
                                          std::size_t head_bit_count);

}  // namespace featpress::fixed
