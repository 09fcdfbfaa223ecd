#include "mixture/clusters.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace featpress::mixture {

double level_to_variance(int level) {
  static const auto kVariances = [] {
    std::array<double, kLevels> variances{};
    for (int i = 0; i < kLevels; ++i)
      variances[i] = std::exp2(2.0 * (i - kUnitLevel) / kLevelsPerOctave);
    return variances;
  }();
  return kVariances[std::clamp(level, 0, kLevels - 1)];
}

std::uint8_t variance_to_level(double variance) {
  const double level = kUnitLevel + kLevelsPerOctave * std::log2(std::max(variance, 1e-300)) / 2;
  return static_cast<std::uint8_t>(std::clamp<long>(std::lround(level), 0, kLevels - 1));
}

std::vector<std::uint8_t> variances_to_levels(std::span<const double> variances) {
  std::vector<std::uint8_t> levels(variances.size());
  std::ranges::transform(variances, levels.begin(), variance_to_level);
  return levels;
}

std::vector<std::uint16_t> normalize_frequencies(std::span<const double> weights) {
  const double scale = static_cast<double>((1 << kFrequencyBits) - weights.size()) /
                       std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<std::uint16_t> frequencies;
  double cumulative = 0;
  for (const double weight : weights) {
    const long start = std::lround(cumulative);
    cumulative += weight * scale;
    frequencies.push_back(static_cast<std::uint16_t>(1 + std::lround(cumulative) - start));
  }
  return frequencies;
}

int choose_exponent(std::span<const float> center, double deviation) {
  if (!(deviation > 0)) {  // Constant rows have only their magnitude as a scale.
    for (const float value : center) deviation = std::max<double>(deviation, std::abs(value));
  }
  if (!(deviation > 0)) return 0;
  return std::clamp(static_cast<int>(std::lround(std::log2(deviation))), -kMaxExponent,
                    kMaxExponent);
}

float choose_center_unit(std::span<const float> center) {
  float largest = 0x1p-100f;
  for (const float value : center) largest = std::max(largest, std::abs(value));
  return static_cast<float>(std::exp2(std::ceil(std::log2(largest / 127.0))));
}

int find_water_level(const Clusters& clusters, double bits_per_row) {
  std::array<double, kLevels> histogram{};
  for (std::size_t c = 0; c < clusters.list.size(); ++c) {
    for (const std::uint8_t level : clusters.list[c].levels)
      histogram[level] += clusters.get_probability(c);
  }
  int level = kLevels - 1;
  for (double bits = 0, coded = 0; level > 0 && bits < bits_per_row; --level)
    bits += (coded += histogram[level]) / kLevelsPerOctave;
  return level;
}

}  // namespace featpress::mixture
