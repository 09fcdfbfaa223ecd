// A RansStack held in vector registers. Only kernel files include this.
#pragma once

#include "kernels/intrinsics.hpp"
#include "kernels/intrinsics_lossless.hpp"
#include "kernels/lossless_rans.hpp"

namespace featpress::kernels::lossless {
namespace {

using Ints = Batch<std::int32_t>;
constexpr std::size_t kIntLanes = kLanes<std::int32_t>;
constexpr std::size_t kIntVectors = kLaneCount / kIntLanes;

/// Calls body(v) for each int32 vector of a step, unrolled. Splitting a step into such loops puts
/// independent gathers next to each other, so that their latencies overlap.
template <class Body>
[[gnu::always_inline]] inline void for_each_vector(const Body& body) {
#pragma GCC unroll 8
  for (std::size_t v = 0; v < kIntVectors; ++v) body(v);
}

/// Writes the states and the word count back to the stack when it is destroyed.
class RansLanes {
 public:
  [[gnu::always_inline]] explicit RansLanes(RansStack& stack)
      : stack_(stack), words_(stack.words), word_count_(stack.word_count) {
    for_each_vector([&](std::size_t v) { states[v] = load(get_stored_states(v)); });
  }
  RansLanes(const RansLanes&) = delete;
  RansLanes& operator=(const RansLanes&) = delete;
  [[gnu::always_inline]] ~RansLanes() {
    for_each_vector([&](std::size_t v) { store(get_stored_states(v), states[v]); });
    stack_.word_count = word_count_;
  }

  /// Encodes one interval in each lane of vector `v`. A step visits its vectors in ascending order.
  [[gnu::always_inline]] void push(std::size_t v, Ints intervals, int probability_bits) {
    const Ints frequency = shift_right_logical(intervals, 16);
    const auto is_full = shift_right_logical(states[v], 32 - probability_bits) >= frequency;
    word_count_ += store_selected(words_ + word_count_, states[v] & 0xFFFF, is_full);
    const Ints state = xsimd::select(is_full, shift_right_logical(states[v], 16), states[v]);
    // The quotient is below 2²⁰, so its float estimate is off by at most one.
    const Batch<float> inverse = divide_rounded(Batch<float>(2), xsimd::to_float(frequency));
    Ints quotient = xsimd::to_int(xsimd::to_float(shift_right_logical(state, 1)) * inverse);
    const Ints remainder = state - multiply_wrapping(quotient, frequency);
    quotient += (remainder >> 31) - ((frequency - 1 - remainder) >> 31);
    states[v] = state + (intervals & 0xFFFF) +
                multiply_wrapping(quotient, Ints(1 << probability_bits) - frequency);
  }

  /// Ends a decoding step: lanes whose state is below kMinState pop a word, the highest lane first.
  /// Returns false if the words ran out.
  [[gnu::always_inline]] bool refill() {
    for_each_vector([&](std::size_t i) {
      Ints& state = states[kIntVectors - 1 - i];
      const auto is_low = shift_right_logical(state, 16) == 0;
      word_count_ -= count_selected(is_low);
      state =
          xsimd::select(is_low, state << 16 | load_selected(words_ + word_count_, is_low), state);
    });
    return word_count_ >= 0;
  }

  Ints states[kIntVectors];

 private:
  std::int32_t* get_stored_states(std::size_t v) const {
    return reinterpret_cast<std::int32_t*>(stack_.states) + v * kIntLanes;
  }

  RansStack& stack_;
  std::int32_t* words_;
  std::ptrdiff_t word_count_;
};

}  // namespace
}  // namespace featpress::kernels::lossless
