#include "codec/entropy/alphabet.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/checks.hpp"

namespace featpress::codec {

Alphabet::Alphabet(std::span<const std::uint16_t> frequencies) : starts_{0} {
  require_format(std::accumulate(frequencies.begin(), frequencies.end(), 0) == 1 << kBits &&
                     !std::ranges::count(frequencies, 0),
                 "the model is corrupt: its frequencies have the wrong sum");
  for (const std::uint16_t frequency : frequencies) {
    symbols_.insert(symbols_.end(), frequency, static_cast<std::uint16_t>(nats_.size()));
    starts_.push_back(starts_.back() + frequency);
    nats_.push_back(std::log(float{1 << kBits} / frequency));
  }
}

}  // namespace featpress::codec
