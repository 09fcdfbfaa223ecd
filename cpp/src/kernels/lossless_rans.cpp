#include "kernels/lossless_rans_lanes.hpp"

namespace featpress::kernels::lossless {
namespace {

[[gnu::flatten]] void push_bytes(const std::uint8_t* bytes, std::size_t step_count,
                                 const std::uint32_t* intervals, RansStack& stack) {
  RansLanes lanes(stack);
  for (std::size_t step = step_count; step-- > 0;) {
    for_each_vector([&](std::size_t v) {
      const Ints values = load_widened(bytes + step * kLaneCount + v * kIntLanes);
      lanes.push(v, gather_words(intervals, values), kByteProbabilityBits);
    });
  }
}

[[gnu::flatten]] void pop_bytes(RansStack& stack, const std::uint32_t* slots,
                                std::size_t step_count, std::uint8_t* bytes) {
  constexpr std::int32_t kSlotMask = (1 << kByteProbabilityBits) - 1;
  RansLanes lanes(stack);
  for (std::size_t step = 0; step < step_count; ++step) {
    for_each_vector([&](std::size_t v) {
      Ints& state = lanes.states[v];
      const Ints entry = gather_words(slots, state & kSlotMask);
      store_narrowed<std::uint8_t>(bytes + step * kLaneCount + v * kIntLanes, entry);
      const Ints frequency = shift_right_logical(entry, 20) + 1;
      state = multiply_wrapping(frequency, shift_right_logical(state, kByteProbabilityBits)) +
              (entry >> 8 & kSlotMask);
    });
    if (!lanes.refill()) return;
  }
}

[[gnu::flatten]] void push_intervals(const std::uint32_t* intervals, std::size_t step_count,
                                     int probability_bits, RansStack& stack) {
  RansLanes lanes(stack);
  for (std::size_t step = step_count; step-- > 0;) {
    const auto* packed = reinterpret_cast<const std::int32_t*>(intervals) + step * kLaneCount;
    for_each_vector(
        [&](std::size_t v) { lanes.push(v, load(packed + v * kIntLanes), probability_bits); });
  }
}

}  // namespace

const RansKernels RansKernels::FEATPRESS_KERNEL_SET{lossless::push_bytes, lossless::pop_bytes,
                                                    lossless::push_intervals};

}  // namespace featpress::kernels::lossless
