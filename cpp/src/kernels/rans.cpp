#include "kernels/rans.hpp"

#include "kernels/intrinsics_codec.hpp"
#include "kernels/one_lane.hpp"
#include "kernels/trellis.hpp"

namespace featpress::kernels {
namespace {

using Ints = Batch<std::int32_t>;

template <class Lanes>
[[gnu::always_inline]] inline Lanes load_as(const std::int32_t* from) {
  if constexpr (sizeof(Lanes) == sizeof(*from)) {
    return *from;
  } else {
    return load(from);
  }
}

template <class Lanes>
[[gnu::always_inline]] inline Lanes look_up_as(const std::int32_t* table,
                                               const std::int32_t* indices) {
  if constexpr (sizeof(Lanes) == sizeof(*table)) {
    return table[*indices];
  } else {
    return look_up(table, indices);
  }
}

/// For quotients below 2²⁰, which float division misses by one at most.
[[gnu::always_inline]] inline Ints divide(Ints a, Ints b) {
  const Ints quotient = xsimd::to_int(xsimd::to_float(a) / xsimd::to_float(b));
  const Ints rest = a - quotient * b;
  return quotient + (rest >> 31) - ((b - 1 - rest) >> 31);
}
[[gnu::always_inline]] inline std::int32_t divide(std::int32_t a, std::int32_t b) { return a / b; }

/// What is added to an index before its bypass bits are split off, so that symbols stay centered.
template <class Lanes>
[[gnu::always_inline]] inline Lanes get_bypass_offset(Lanes bypass_bits) {
  return (Lanes(1) << bypass_bits) >> 1;
}

// The templates below code one row per element of Lanes. kVectors is the number of vectors that the
// group fills; as a constant, it keeps their states in registers. Each step has a loop of its own
// over the vectors, so that their long latencies overlap.

template <class Lanes, std::size_t kVectors, std::size_t kWidth = sizeof(Lanes) / 4>
void encode_lanes(const RansTables& tables, const LaneGroup group, RansCoder& coder) {
  std::int32_t* words = coder.words + coder.word_count;
  const auto renormalize = [&words](Lanes state, auto is_full) {
    if (kWidth == 1 && !any(is_full)) return state;
    words += store_selected(words, state & 0xFFFF, is_full);
    return select(is_full, state >> 16, state);
  };

  const std::int32_t* const code_table = tables.codes;
  Lanes states[kVectors]{}, symbols[kVectors]{};
  alignas(64) std::int32_t code_indices[kMaxLanes]{};
  for (std::size_t v = 0; v < kVectors; ++v) states[v] = load_as<Lanes>(coder.states + v * kWidth);
  for (std::size_t k = group.depth; k-- > 0;) {
    const std::int32_t* const contexts = group.contexts + k * kMaxLanes;
    const std::int32_t* const indices = group.indices + k * kMaxLanes;
    Lanes all_contexts(0);
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      all_contexts |= load_as<Lanes>(contexts + v * kWidth);
      symbols[v] = load_as<Lanes>(indices + v * kWidth) >> 1;
    }

    if (any(get_bypass_bits(all_contexts) != Lanes(0))) {
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) {
        const Lanes bits = get_bypass_bits(load_as<Lanes>(contexts + v * kWidth));
        const Lanes index = symbols[v] + get_bypass_offset(bits);
        states[v] = renormalize(states[v], (states[v] >> (31 - bits)) != Lanes(0));
        states[v] = states[v] << bits | (index & ((Lanes(1) << bits) - 1));
        symbols[v] = index >> bits;
      }
    }

#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      const Lanes table = 2 * get_level(load_as<Lanes>(contexts + v * kWidth)) +
                          (load_as<Lanes>(indices + v * kWidth) & 1);
      const Lanes column =
          select(abs(symbols[v]) < Lanes(-kEscape), symbols[v] - kEscape, Lanes(0));
      store(code_indices + v * kWidth, table * kSymbols + column);
    }

#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      // A frequency of kSlots leaves the state of an uncoded lane as it is.
      const auto is_coded = load_as<Lanes>(contexts + v * kWidth) >= Lanes(0);
      const Lanes code =
          select(is_coded, look_up_as<Lanes>(code_table, code_indices + v * kWidth), Lanes(0));
      const auto is_escaped = code >= Lanes(1 << 22);
      if (any(is_escaped)) [[unlikely]] {
        coder.escape_count +=
            store_selected(coder.escapes + coder.escape_count, symbols[v], is_escaped);
      }
      const Lanes frequency =
          select(is_coded, (code >> kProbabilityBits) & (kSlots - 1), Lanes(kSlots));
      const Lanes state =
          renormalize(states[v], (states[v] >> (31 - kProbabilityBits)) >= frequency);
      states[v] = state + (code & (kSlots - 1)) + divide(state, frequency) * (kSlots - frequency);
    }
  }
  for (std::size_t v = 0; v < kVectors; ++v) store(coder.states + v * kWidth, states[v]);
  coder.word_count = words - coder.words;
}

template <class Lanes, std::size_t kVectors, std::size_t kWidth = sizeof(Lanes) / 4>
void decode_lanes(const RansTables& tables, const LaneGroup group, RansCoder& coder) {
  const std::int32_t* const slots = tables.slots;
  const std::int32_t* const words = coder.words;
  std::ptrdiff_t word_count = coder.word_count;
  const auto renormalize = [&](Lanes state) {
    const auto low = state < Lanes(kMinCoderState);
    if (kWidth == 1 && !any(low)) return state;  // A single lane's branch is predictable.
    word_count -= count_selected(low);
    return select(low, state << 16 | load_selected(words + word_count, low), state);
  };

  Lanes states[kVectors]{}, trellis[kVectors]{}, symbols[kVectors]{}, centroids[kVectors]{};
  alignas(64) std::int32_t slot_indices[kMaxLanes]{};
  for (std::size_t v = 0; v < kVectors; ++v) states[v] = load_as<Lanes>(coder.states + v * kWidth);
  for (std::size_t k = 0; k < group.depth && (word_count | coder.escape_count) >= 0; ++k) {
    const std::int32_t* const contexts = group.contexts + k * kMaxLanes;
    Lanes all_contexts(0);
#pragma GCC unroll 8
    for (std::size_t v = kVectors - 1; v < kVectors; --v) {
      const Lanes context = load_as<Lanes>(contexts + v * kWidth);
      const Lanes table = 2 * get_level(context) + (trellis[v] & 1);
      store(slot_indices + v * kWidth, table << kProbabilityBits | (states[v] & (kSlots - 1)));
      all_contexts |= context;
    }

    Lanes min_symbol(0);
#pragma GCC unroll 8
    for (std::size_t v = kVectors - 1; v < kVectors; --v) {
      const Lanes uncoded = load_as<Lanes>(contexts + v * kWidth) >> 31;
      const Lanes entry = look_up_as<Lanes>(slots, slot_indices + v * kWidth) & ~uncoded;
      const Lanes next = (entry & (kSlots - 1)) * (states[v] >> kProbabilityBits) +
                         ((entry >> kProbabilityBits) & (kSlots - 1));
      states[v] = renormalize(next | (states[v] & uncoded));
      symbols[v] = entry >> 26;
      centroids[v] = entry << 6 >> 28;  // Sign-extends bits 22 to 25.
      min_symbol = min(min_symbol, symbols[v]);
    }

    if (any(min_symbol == Lanes(kEscape))) [[unlikely]] {
#pragma GCC unroll 8
      for (std::size_t v = kVectors - 1; v < kVectors; --v) {
        const auto escaped = symbols[v] == Lanes(kEscape);
        coder.escape_count -= count_selected(escaped);
        symbols[v] =
            select(escaped, load_selected(coder.escapes + coder.escape_count, escaped), symbols[v]);
      }
    }

    if (any(get_bypass_bits(all_contexts) != Lanes(0))) {
#pragma GCC unroll 8
      for (std::size_t v = kVectors - 1; v < kVectors; --v) {
        const Lanes bits = get_bypass_bits(load_as<Lanes>(contexts + v * kWidth));
        symbols[v] = sub(symbols[v] << bits | (states[v] & ((Lanes(1) << bits) - 1)),
                         get_bypass_offset(bits));
        centroids[v] = select(bits == Lanes(0), centroids[v], Lanes(0));
        states[v] = renormalize(states[v] >> bits);
      }
    }

    if (coder.keeps_indices) [[unlikely]] {
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v)
        store(group.indices + k * kMaxLanes + v * kWidth, symbols[v] << 1 | (trellis[v] & 1));
    }

#pragma GCC unroll 8
    for (std::size_t v = kVectors - 1; v < kVectors; --v) {
      const Lanes index = symbols[v];
      const auto magnitude =
          to_float(centroids[v]) * 0.125f + to_float(sub(abs(index) << 1, trellis[v] & 1));
      const Lanes value = bitwise_cast<std::int32_t>(magnitude) ^ (index & INT32_MIN);
      store(group.values + k * kMaxLanes + v * kWidth,
            bitwise_cast<float>(select(index == Lanes(0), Lanes(0), value)));
      trellis[v] = get_next_state(trellis[v], index);
    }
  }
  for (std::size_t v = 0; v < kVectors; ++v) store(coder.states + v * kWidth, states[v]);
  coder.word_count = word_count;
}

/// The rows of a group that share one pass over the coder's lanes.
LaneGroup slice_lanes(const LaneGroup& group, std::size_t first, std::size_t lanes) {
  lanes = smaller(lanes, group.lanes - first);
  std::int32_t depth = 0;
  for (std::size_t lane = 0; lane < lanes; ++lane)
    depth = larger(depth, group.coded_lengths[first + lane]);
  return {lanes,
          static_cast<std::size_t>(depth),
          group.coded_lengths + first,
          group.contexts + first,
          group.values + first,
          group.indices + first};
}

/// Calls body.operator()<kVectors>() with the number of vectors that `lanes` fill.
template <class Lanes, std::size_t kVectors>
void dispatch_vector_count(std::size_t lanes, const auto& body) {
  if constexpr (kVectors > 1) {
    if (lanes <= (kVectors - 1) * (sizeof(Lanes) / 4))
      return dispatch_vector_count<Lanes, kVectors - 1>(lanes, body);
  }
  body.template operator()<kVectors>();
}

template <class Lanes, std::size_t kLaneLimit>
void encode_group(const RansTables& tables, const LaneGroup& group, RansCoder& coder) {
  dispatch_vector_count<Lanes, kLaneLimit / (sizeof(Lanes) / 4)>(
      group.lanes,
      [&]<std::size_t kVectors>() { encode_lanes<Lanes, kVectors>(tables, group, coder); });
}

template <class Lanes, std::size_t kLaneLimit>
void decode_group(const RansTables& tables, const LaneGroup& group, RansCoder& coder) {
  dispatch_vector_count<Lanes, kLaneLimit / (sizeof(Lanes) / 4)>(
      group.lanes,
      [&]<std::size_t kVectors>() { decode_lanes<Lanes, kVectors>(tables, group, coder); });
}

void encode(const RansTables& tables, const LaneGroup& group, RansCoder& coder) {
  if (coder.lanes > kMaxScalarLanes) return encode_group<Ints, kMaxLanes>(tables, group, coder);
  for (std::size_t pass = (group.lanes - 1) / coder.lanes + 1; pass-- > 0;)
    encode_group<std::int32_t, kMaxScalarLanes>(
        tables, slice_lanes(group, pass * coder.lanes, coder.lanes), coder);
}

void decode(const RansTables& tables, const LaneGroup& group, RansCoder& coder) {
  if (coder.lanes > kMaxScalarLanes) return decode_group<Ints, kMaxLanes>(tables, group, coder);
  __builtin_memset(group.values, 0, group.depth * kMaxLanes * sizeof(float));
  for (std::size_t first = 0; first < group.lanes; first += coder.lanes)
    decode_group<std::int32_t, kMaxScalarLanes>(tables, slice_lanes(group, first, coder.lanes),
                                                coder);
}

}  // namespace

const RansKernels RansKernels::FEATPRESS_KERNEL_SET{kernels::encode, kernels::decode};

}  // namespace featpress::kernels
