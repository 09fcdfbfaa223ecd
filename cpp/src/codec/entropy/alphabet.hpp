// The few symbols that each row has besides its coefficients, on the same rANS states.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/rans.hpp"
#include "mixture/clusters.hpp"

namespace featpress::codec {

class Alphabet {
 public:
  static constexpr int kBits = mixture::kFrequencyBits;

  /// Throws FormatError unless the frequencies are positive and sum to 2^kBits.
  explicit Alphabet(std::span<const std::uint16_t> frequencies);

  float get_nats(std::size_t symbol) const { return nats_[symbol]; }

  void push(std::size_t symbol, std::size_t lane, kernels::RansCoder& coder) const {
    const std::uint32_t start = starts_[symbol], frequency = starts_[symbol + 1] - start;
    auto state = static_cast<std::uint32_t>(coder.states[lane]);
    const bool needs_flush = state >> (31 - kBits) >= frequency;
    coder.words[coder.word_count] = static_cast<std::int32_t>(state & 0xFFFF);
    coder.word_count += needs_flush;
    state >>= 16 * needs_flush;
    coder.states[lane] =
        static_cast<std::int32_t>((state / frequency << kBits) + state % frequency + start);
  }

  /// `coder.word_count` must not be negative.
  std::uint16_t pop(std::size_t lane, kernels::RansCoder& coder) const {
    auto state = static_cast<std::uint32_t>(coder.states[lane]);
    const std::uint32_t slot = state & ((1 << kBits) - 1);
    const std::uint16_t symbol = symbols_[slot];
    state = (starts_[symbol + 1] - starts_[symbol]) * (state >> kBits) + slot - starts_[symbol];
    const bool needs_refill = state < kernels::kMinCoderState;
    coder.word_count -= needs_refill;
    coder.states[lane] = static_cast<std::int32_t>(state << 16 * needs_refill) |
                         (coder.words[coder.word_count] & -needs_refill);
    return symbol;
  }

 private:
  std::vector<std::uint32_t> starts_;
  std::vector<std::uint16_t> symbols_;
  std::vector<float> nats_;
};

}  // namespace featpress::codec
