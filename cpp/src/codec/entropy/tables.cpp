#include "codec/entropy/tables.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "support/checks.hpp"

namespace featpress::codec {

using kernels::kEscape;
using kernels::kProbabilityBits;
using kernels::kSlots;
using kernels::kSymbols;
using kernels::kWindows;

CodingTables::CodingTables(Statistics statistics)
    : statistics_(std::move(statistics)),
      costs_(kernels::kTableLevels * kWindows, 0),
      codes_(kSymbolTables * kSymbols),
      slots_(kSymbolTables * kSlots) {
  for (const Band& band : statistics_.bands) modes_.emplace_back(band.mode_frequencies);
  for (std::size_t table = 0; table < kSymbolTables; ++table) build_rans_table(table);
  for (std::size_t level = 0; level < kernels::kTableLevels; ++level) compute_costs(level);
}

// Slots go to the symbols in ascending order, the escape first.
void CodingTables::build_rans_table(std::size_t table) {
  const auto& [frequencies, centroids] = statistics_.symbols[table];
  const auto count = static_cast<int>(frequencies.size());
  const int escape =
      count
          ? kSlots - 2 * std::accumulate(frequencies.begin(), frequencies.end(), 0) + frequencies[0]
          : 0;
  require_format(escape > 0 && frequencies.size() <= SymbolTable::kMagnitudes &&
                     !std::ranges::count(frequencies, 0),
                 "the model is corrupt: its frequencies have the wrong sum");

  std::int32_t* const codes = &codes_[table * kSymbols] - kEscape;
  int start = 0;
  const auto add_symbol = [&](int symbol, int frequency, int centroid) {
    codes[symbol] = start | frequency << kProbabilityBits;
    const int entry = frequency | (centroid & 15) << 22 | symbol << 26;
    for (int i = 0; i < frequency; ++i)
      slots_[table * kSlots + start++] = entry | i << kProbabilityBits;
  };
  add_symbol(kEscape, escape, 0);
  std::fill_n(codes + kEscape, kSymbols, codes[kEscape] | 1 << 22);
  for (int symbol = 1 - count; symbol < count; ++symbol) {
    const int magnitude = std::abs(symbol);
    add_symbol(symbol, frequencies[magnitude],
               magnitude ? centroids[std::min<int>(magnitude, SymbolTable::kCentroids) - 1] : 0);
  }
}

void CodingTables::compute_costs(std::size_t level) {
  const auto get_bits = [&](int multiple) {
    const int magnitude = (multiple + 1) / 2;
    const std::int32_t code = codes_[(2 * level + (multiple & 1)) * kSymbols +
                                     (magnitude < -kEscape ? magnitude - kEscape : 0)];
    const int escape_bits = code >> 22 ? 8 : 0;
    return static_cast<float>(kProbabilityBits + escape_bits) -
           std::log2(static_cast<float>(code >> kProbabilityBits & (kSlots - 1)));
  };
  for (int window = 0; window + 1 < kWindows; ++window) {
    float costs[4];
    for (int multiple = window - 1; multiple < window + 3; ++multiple)
      costs[multiple & 3] = get_bits(multiple);
    const float min_cost = *std::ranges::min_element(costs);
    for (int remainder = 0; remainder < 4; ++remainder) {
      const auto units =
          static_cast<int>(std::lround((costs[remainder] - min_cost) * kernels::kCostUnitsPerBit));
      costs_[level * kWindows + window] |= std::min(units, 255) << 8 * remainder;
    }
  }
}

}  // namespace featpress::codec
