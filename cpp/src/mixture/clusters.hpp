// The parameters of a mixture of Gaussians, each diagonal along the axes of one basis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/coefficients.hpp"
#include "mixture/basis.hpp"

namespace featpress::mixture {

/// A level is a standard deviation on a logarithmic scale.
constexpr int kLevelsPerOctave = 6;
/// The level of a standard deviation of 2^exponent, a typical value's distance from the center.
constexpr int kUnitLevel = 160;
constexpr int kLevels = 256;
constexpr std::size_t kMaxClusters = 4096;
constexpr int kMaxExponent = 120;
constexpr int kMaxGain = 2 * kLevelsPerOctave;
/// What one level adds to a Gaussian's entropy.
constexpr float kNatsPerLevel = 0.693147f / kLevelsPerOctave;
/// Frequencies are integers that sum to 2^kFrequencyBits.
constexpr int kFrequencyBits = 14;

/// Variances are in units of 4^exponent. Levels are clamped to [0, kLevels).
double level_to_variance(int level);
std::uint8_t variance_to_level(double variance);
std::vector<std::uint8_t> variances_to_levels(std::span<const double> variances);

/// Positive frequencies, nearly proportional to `weights`.
std::vector<std::uint16_t> normalize_frequencies(std::span<const double> weights);

/// The exponent for rows with mean `center` and root mean square `deviation` from it.
int choose_exponent(std::span<const float> center, double deviation);

/// The smallest power of two of which every value of `center` is at most 127 multiples.
float choose_center_unit(std::span<const float> center);

struct Cluster {
  std::uint16_t transform = 0;
  /// The mean is the center plus `offset` times this.
  float offset_scale = 0;
  std::vector<std::int16_t> offset;
  /// The standard deviation along each axis.
  std::vector<std::uint8_t> levels;
  /// By how many levels each coefficient is scaled up, for more precision. Empty means none.
  std::vector<std::int8_t> gains = {};
};

struct Clusters {
  int exponent = 0;
  std::vector<float> center;
  std::vector<Cluster> list;
  /// How often each cluster is selected.
  std::vector<std::uint16_t> frequencies;
  /// The other members describe rows after this has been applied.
  kernels::Compander compander = {};

  std::size_t n_features() const { return center.size(); }
  double get_probability(std::size_t cluster) const {
    return static_cast<double>(frequencies[cluster]) / (1 << kFrequencyBits);
  }
};

/// The level of the error at which reverse water-filling spends `bits_per_row`.
int find_water_level(const Clusters& clusters, double bits_per_row);

struct MixtureParameters {
  Clusters clusters;
  /// One Gaussian for all rows. With a single cluster, a fit makes it a copy of that cluster.
  Cluster root;
  std::vector<Basis> bases;
};

}  // namespace featpress::mixture
