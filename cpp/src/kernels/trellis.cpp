#include "kernels/trellis.hpp"

#include "kernels/intrinsics_codec.hpp"

namespace featpress::kernels {
namespace {

using Ints = Batch<std::int32_t>;
using Floats = Batch<float>;

constexpr std::size_t kStep = Ints::size;
constexpr int kStates = 1 << kStateBits;

/// The multiples of half a step that a magnitude may take: one for each remainder modulo 4.
struct Window {
  [[gnu::always_inline]] explicit Window(Floats magnitude) {
    // Just above 1, the odd quantizer's zero still costs less than its 3.
    floor = xsimd::to_int(xsimd::select(magnitude < 1.75f, Floats(0.0f), magnitude));
    fraction = magnitude - xsimd::to_float(floor);
  }

  /// How far that multiple lies below the floor. Zero replaces -1.
  [[gnu::always_inline]] Ints get_offset(Ints remainder) const {
    return xsimd::min(((floor - remainder + 2) & 3) - 2, floor);
  }

  Ints floor;
  Floats fraction;
};

template <class Integer>
[[gnu::always_inline]] constexpr Integer get_previous_state(Integer state, Integer parity) {
  const Integer odd = state >> (kStateBits - 1);
  return (state ^ (-odd & kOddStateTaps) ^ (-parity & kOddIndexTaps)) << 1 | odd;
}

/// The remainder modulo 4 of the multiples that a quantizer has at indices of this parity.
template <class Integer>
[[gnu::always_inline]] constexpr Integer get_remainder(Integer odd, Integer parity) {
  return odd | (odd ^ parity) << 1;
}

// The search runs in 16-bit fixed point, on two vectors of lanes at once: each 32-bit lane holds
// one row's value in its low half and another's in its high half. The best path grows by at most 11
// per step, and the others are within three branches of it, so all fit in 256 if they are
// normalized every 16 steps.
using Shorts = Batch<std::int16_t>;
constexpr int kMetricBits = 7;
constexpr std::size_t kBlock = 16;

[[gnu::always_inline]] inline Shorts interleave_halves(Ints low, Ints high) {
  return xsimd::bitwise_cast<std::int16_t>((low & 0xFFFF) | high << 16);
}

/// What the branch costs of a coefficient depend on, besides its table entry:
///
///     bit        15       |     14 .. 3      |   2 .. 0
///          is not coded   |  256 · fraction  |  0 if the floor is 0, else 4 + floor mod 4
[[gnu::always_inline]] inline Ints pack_window(const Window& window, Ints context) {
  const Ints floor = xsimd::min(xsimd::min(window.floor, Ints(1)) << 3, (window.floor & 3) | 4);
  return floor | xsimd::nearbyint_as_int(window.fraction * (2 << kMetricBits)) << 3 |
         ((context >> 16) & 0x8000);
}

/// The error and bits of each remainder's multiple. With that multiple `offset` below the floor,
/// the error is (fraction + offset)², of which fraction² is common to all four.
[[gnu::always_inline]] inline void compute_branch_costs(Shorts window, Ints low_costs,
                                                        Ints high_costs, Shorts bit_weight,
                                                        Shorts* branches) {
  const Shorts floor = window & Shorts(7), doubled_fraction = window >> 3,
               is_uncoded = window >> 15;
  const Shorts costs[] = {interleave_halves(low_costs, high_costs),
                          interleave_halves(low_costs >> 16, high_costs >> 16)};
#pragma GCC unroll 4
  for (int remainder = 0; remainder < 4; ++remainder) {
    const Shorts offset =
        xsimd::min(((floor + Shorts(6 - remainder)) & Shorts(3)) - Shorts(2), floor);
    const Shorts error = offset * (doubled_fraction + (offset << kMetricBits));
    const Shorts bits = (costs[remainder / 2] >> (remainder % 2 * 8)) & Shorts(255);
    branches[remainder] = (error + ((bits * bit_weight) >> 5)) & ~is_uncoded;
  }
}

/// Extends each state's best path, and returns the parity by which it was reached, one bit per
/// state.
[[gnu::always_inline]] inline Shorts extend_paths(Shorts* paths, const Shorts* branches) {
  Shorts next[kStates], choices[2] = {Shorts(0), Shorts(0)};
#pragma GCC unroll 16
  for (int state = 0; state < kStates; ++state) {
    const int odd = state >> (kStateBits - 1);
    const Shorts even_index = paths[get_previous_state(state, 0)] + branches[get_remainder(odd, 0)];
    const Shorts odd_index = paths[get_previous_state(state, 1)] + branches[get_remainder(odd, 1)];
    next[state] = xsimd::min(even_index, odd_index);
    choices[state % 2] |= xsimd::bitwise_cast(odd_index < even_index) & Shorts(1 << state);
  }
#pragma GCC unroll 16
  for (int state = 0; state < kStates; ++state) paths[state] = next[state];
  return choices[0] | choices[1];
}

/// Searches the 2 · kStep lanes from `lane` on. Leaves the choices of extend_paths() in `indices`,
/// and returns the best last states. The steps have loops of their own, since one long dependency
/// chain would stall the CPU's scheduler.
Ints run_viterbi(const std::int32_t* costs, const LaneGroup group, std::size_t lane, float scale,
                 float weight) {
  const Shorts bit_weight(
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): weight is not negative
      static_cast<std::int16_t>(weight / kCostUnitsPerBit * (32 << kMetricBits) + 0.5f));
  Shorts paths[kStates], windows[kBlock], branches[kBlock][4];
  for (Shorts& path : paths) path = Shorts(1 << 13);
  paths[0] = Shorts(0);
  for (std::size_t first = 0; first < group.depth; first += kBlock) {
    const std::size_t count = smaller(kBlock, group.depth - first),
                      start = first * kMaxLanes + lane;
    const auto prepare_vector = [&](std::size_t at) __attribute__((always_inline)) {
      const Ints context = load(group.contexts + at);
      const Window window(xsimd::abs(load(group.values + at)) * scale);
      // With bypass bits, neighbors cost the same, as they do in the last window.
      const Ints window_index = xsimd::min(window.floor | (context & 0xFF00), Ints(kWindows - 1));
      store(group.indices + at, get_level(context) * kWindows + window_index);
      return pack_window(window, context);
    };
    for (std::size_t k = 0, at = start; k < count; ++k, at += kMaxLanes)
      windows[k] = interleave_halves(prepare_vector(at), prepare_vector(at + kStep));
    for (std::size_t k = 0, at = start; k < count; ++k, at += kMaxLanes) {
      compute_branch_costs(windows[k], look_up(costs, group.indices + at),
                           look_up(costs, group.indices + at + kStep), bit_weight, branches[k]);
    }
    for (std::size_t k = 0, at = start; k < count; ++k, at += kMaxLanes) {
      const Ints choices = xsimd::bitwise_cast<std::int32_t>(extend_paths(paths, branches[k]));
      store(group.indices + at, choices);
      store(group.indices + at + kStep, choices >> 16);
    }
#pragma GCC unroll 16
    for (int state = kStates - 1; state >= 0; --state) paths[state] -= paths[0];
  }

  Shorts best(0);
#pragma GCC unroll 32
  for (int state = 1; state < kStates; ++state) {
    best = xsimd::select(paths[state] < paths[0], Shorts(static_cast<std::int16_t>(state)), best);
    paths[0] = xsimd::min(paths[0], paths[state]);
  }
  return xsimd::bitwise_cast<std::int32_t>(best);
}

void quantize(const std::int32_t* costs, const LaneGroup& shared, float scale, float weight) {
  const LaneGroup group = shared;  // A copy cannot alias the arrays, so it stays in registers.
  Ints states[kMaxLanes / kStep];
  for (std::size_t lane = 0; lane < group.lanes; lane += 2 * kStep) {
    const Ints last_states = run_viterbi(costs, group, lane, scale, weight);
    states[lane / kStep] = last_states & 0xFFFF;
    states[lane / kStep + 1] = last_states >> 16;
  }
  for (std::size_t k = group.depth; k-- > 0;) {
    for (std::size_t lane = 0; lane < group.lanes; lane += kStep) {
      const std::size_t at = k * kMaxLanes + lane;
      Ints& state = states[lane / kStep];
      const Ints parity = (load(group.indices + at) >> state) & 1, odd = state >> (kStateBits - 1);
      state = get_previous_state(state, parity);
      const Floats value = load(group.values + at);
      const Window window(xsimd::abs(value) * scale);
      const Ints doubled = (window.floor - window.get_offset(get_remainder(odd, parity)) + 1) & ~1;
      const Ints sign = xsimd::bitwise_cast<std::int32_t>(value) >> 31;
      store(group.indices + at, ((doubled ^ sign) - sign) | odd);
    }
  }
}

}  // namespace

const TrellisKernels TrellisKernels::FEATPRESS_KERNEL_SET{kernels::quantize};

}  // namespace featpress::kernels
