#include "kernels/fixed_code.hpp"

#include "kernels/intrinsics_index.hpp"

namespace featpress::kernels {
namespace {

using Shorts = Batch<std::int16_t>;
using Ints = Batch<std::int32_t>;

constexpr std::size_t kStepsPerNormalization = 16;
constexpr std::uint16_t kUnreachableCost = 0xFFFF;

/// `before` has the least cost of each value of the bits that this step's window inherits, and
/// `after` gets the same for the next step, whose window drops the oldest NextBits. `decisions`
/// gets the values of those bits on the cheapest paths.
template <int WindowBits, int TailBits, int NextBits>
[[gnu::noinline]] void advance(const TrellisStep& step, const std::uint16_t* before,
                               std::uint16_t* after, std::uint16_t* decisions) {
  constexpr std::size_t kSurvivors = 1 << (WindowBits - NextBits), kBranches = 1 << NextBits;
  const Shorts target(step.target), weight(step.weight);
  const std::int16_t* const shape = step.shape;
#pragma GCC unroll 8
  for (std::size_t survivor = 0; survivor < kSurvivors; survivor += CostBatch::size) {
    CostBatch least[kBranches];
#pragma GCC unroll 8
    for (std::size_t oldest = 0; oldest < kBranches; ++oldest) {
      const std::size_t window = oldest * kSurvivors + survivor;
      const Shorts error = xsimd::ssub(target, multiply_fractions(load(shape + window), weight));
      const CostBatch cost =
          xsimd::sadd(load_repeated<TailBits>(before + (window >> TailBits)),
                      xsimd::bitwise_cast<std::uint16_t>(multiply_fractions(error, error)));
      least[oldest] = oldest == 0 ? cost : xsimd::min(least[oldest - 1], cost);
    }
    // The running minimum is final from the cheapest branch on.
    CostBatch decision(kBranches - 1);
#pragma GCC unroll 8
    for (std::size_t oldest = 0; oldest + 1 < kBranches; ++oldest)
      decision = xsimd::decr_if(decision, least[oldest] == least[kBranches - 1]);
    store(after + survivor, least[kBranches - 1]);
    store(decisions + survivor, decision);
  }
}

void subtract_minimum(std::uint16_t* costs, std::size_t count) {
  CostBatch least = load(costs);
  for (std::size_t i = CostBatch::size; i < count; i += CostBatch::size)
    least = xsimd::min(least, load(costs + i));
  // Each 32-bit lane holds two costs.
  const Ints pairs = xsimd::bitwise_cast<std::int32_t>(least);
  const CostBatch minimum(static_cast<std::uint16_t>(
      xsimd::reduce_min(xsimd::min(pairs & 0xFFFF, pairs >> 16 & 0xFFFF))));
  for (std::size_t i = 0; i < count; i += CostBatch::size)
    store(costs + i, load(costs + i) - minimum);
}

template <int WindowBits>
void search_trellis(const TrellisStep* steps, std::size_t step_count, std::uint32_t previous_window,
                    std::uint16_t* history, std::uint16_t* windows) {
  using Advance =
      void (*)(const TrellisStep&, const std::uint16_t*, std::uint16_t*, std::uint16_t*);
  static constexpr Advance kAdvance[kMaxTailBits][kMaxTailBits] = {
      {advance<WindowBits, 1, 1>, advance<WindowBits, 1, 2>, advance<WindowBits, 1, 3>},
      {advance<WindowBits, 2, 1>, advance<WindowBits, 2, 2>, advance<WindowBits, 2, 3>},
      {advance<WindowBits, 3, 1>, advance<WindowBits, 3, 2>, advance<WindowBits, 3, 3>}};
  const auto get_tail_bits = [&](std::size_t j) {
    return j < step_count ? steps[j].tail_bits : kMaxTailBits;
  };
  const auto count_survivors = [&](std::size_t j) {
    return std::size_t{1} << (WindowBits - get_tail_bits(j));
  };

  // Each step reads one array of costs and writes the other. A load may pass the end by a vector.
  alignas(64) std::uint16_t costs[2][(1 << (WindowBits - 1)) + 32] = {};
  for (std::size_t i = 0; i < count_survivors(0); ++i) costs[0][i] = kUnreachableCost;
  costs[0][previous_window & (count_survivors(0) - 1)] = 0;
  std::uint16_t* decisions = history;
  for (std::size_t j = 0; j < step_count; ++j) {
    std::uint16_t* const next = costs[(j + 1) % 2];
    kAdvance[steps[j].tail_bits - 1][get_tail_bits(j + 1) - 1](steps[j], costs[j % 2], next,
                                                               decisions);
    if ((j + 1) % kStepsPerNormalization == 0) subtract_minimum(next, count_survivors(j + 1));
    decisions += count_survivors(j + 1);
  }

  std::uint32_t survivor = ~0U;
  for (std::uint32_t i = 0; i < count_survivors(step_count); ++i)
    survivor = smaller(survivor, std::uint32_t{costs[step_count % 2][i]} << 16 | i);
  survivor &= 0xFFFF;
  for (std::size_t j = step_count; j-- > 0;) {
    decisions -= count_survivors(j + 1);
    const std::uint32_t window =
        std::uint32_t{decisions[survivor]} << (WindowBits - get_tail_bits(j + 1)) | survivor;
    windows[j] = static_cast<std::uint16_t>(window);
    survivor = window >> steps[j].tail_bits;
  }
}

void search(const TrellisStep* steps, std::size_t step_count, int window_bits,
            std::uint32_t previous_window, std::uint16_t* history, std::uint16_t* windows) {
  (window_bits == kShortWindow
       ? search_trellis<kShortWindow>
       : search_trellis<kLongWindow>)(steps, step_count, previous_window, history, windows);
}

/// Reads fields of `width` bits that start `step` bits apart. Eight of them fit in 32 bits.
class FieldReader {
 public:
  FieldReader(const std::uint8_t* code, std::int64_t first_bit, std::int32_t width,
              std::int32_t step)
      : code_(code),
        bit_(first_bit),
        step_(step),
        shifts_(xsimd::min(32 - width - (get_lane_indices() & 7) * step, Ints(31))),
        mask_((1 << width) - 1) {
    // From 8 lanes up, a vector's fields take whole bytes, so only the pointer moves.
    if constexpr (Ints::size >= 8) {
      code_ += bit_ >> 3;
      bit_ &= 7;
    }
  }

  [[gnu::always_inline]] Ints read_next() {
    Ints words;
    if constexpr (Ints::size >= 8) {
      words = read_word(code_, bit_);
      if constexpr (Ints::size > 8)
        words = xsimd::select(get_lane_indices() < 8, words, Ints(read_word(code_ + step_, bit_)));
      code_ += Ints::size / 8 * step_;
    } else {
      words = read_word(code_ + (bit_ >> 3), bit_ & 7);
      bit_ += static_cast<std::int64_t>(Ints::size) * step_;
    }
    return (words >> shifts_) & mask_;
  }

 private:
  [[gnu::always_inline]] static std::int32_t read_word(const std::uint8_t* bytes,
                                                       std::int64_t bit) {
    return static_cast<std::int32_t>(__builtin_bswap64(read_unaligned<std::uint64_t>(bytes)) >>
                                     (32 - bit));
  }

  const std::uint8_t* code_;
  std::int64_t bit_, step_;
  Ints shifts_, mask_;
};

template <bool HasHead>
[[gnu::always_inline]] inline void write_indices(const CodeRun run, int window_bits,
                                                 const std::uint8_t* code, std::int32_t* out) {
  const auto head_bits = static_cast<std::int32_t>(run.head_bits);
  const auto tail_bits = static_cast<std::int32_t>(run.tail_bits);
  if (tail_bits == 0) window_bits = 0;
  FieldReader cells(code, run.head_offset, head_bits, head_bits);
  FieldReader windows(code, std::int64_t{run.tail_offset} + tail_bits - window_bits, window_bits,
                      tail_bits);
  const Ints cell_shift(window_bits), table_offset(run.table_offset);
  for (std::size_t j = run.first; j < run.first + run.count; j += Ints::size) {
    Ints indices = windows.read_next() + table_offset;
    if constexpr (HasHead) indices += cells.read_next() << cell_shift;
    store(out + j, indices);
  }
}

// Finding all indices first keeps the dependency chains short, so that many look-ups overlap.
void decode(const CodeRun* runs, std::size_t run_count, int window_bits, const float* table,
            const std::uint8_t* code, const float* deviations, std::int32_t* indices, float* out) {
  // A run's last vector spills into the next run, which then overwrites it.
  for (const CodeRun* run = runs; run < runs + run_count; ++run) {
    if (run->head_bits == 0) {
      write_indices<false>(*run, window_bits, code, indices);
    } else {
      write_indices<true>(*run, window_bits, code, indices);
    }
  }
  const std::size_t count = runs[run_count - 1].first + runs[run_count - 1].count;
  store(indices + count, Ints(0));
  for (std::size_t j = 0; j < count; j += Ints::size)
    store(out + j, look_up_floats(table, indices + j) * load(deviations + j));
}

}  // namespace

const FixedCodeKernels FixedCodeKernels::FEATPRESS_KERNEL_SET{kernels::search, kernels::decode};

}  // namespace featpress::kernels
