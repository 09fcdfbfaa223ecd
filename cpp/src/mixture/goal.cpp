// The constants were chosen for ratio-test matches between warped photographs, and in a COLMAP
// database.
#include "mixture/goal.hpp"

#include <algorithm>
#include <cmath>

namespace featpress::mixture {
namespace {

/// SIFT's values have a skewness of 1.8, and RootSIFT's, which a second root would harm, of 1.
constexpr double kHistogramSkewness = 1.4;
/// The compander's slope at zero, where that at the mean is 1.
constexpr double kSlopeAtZero = 0.2;

/// The level of the root mean square deviation.
double compute_mean_level(const Cluster& cluster) {
  double sum = 0;
  for (const std::uint8_t level : cluster.levels) sum += level_to_variance(level);
  return variance_to_level(sum / static_cast<double>(cluster.levels.size()));
}

}  // namespace

kernels::Compander choose_compander(const Rows& rows, Goal goal) {
  if (goal == Goal::error) return {};
  const Rows sample = rows.sample(2048);
  const auto compute_mean = [&](auto function) {
    double sum = 0;
    for (std::size_t i = 0; i < sample.size(); ++i) {
      for (std::size_t j = 0; j < sample.n_features(); ++j) sum += function(sample.at(i, j));
    }
    return sum / static_cast<double>(sample.size() * sample.n_features());
  };
  if (compute_mean([](double x) { return x < 0; }) > 0) return {};
  const double mean = compute_mean([](double x) { return x; });
  const auto compute_moment = [&](int power) {
    return compute_mean([=](double x) { return std::pow(x - mean, power); });
  };
  if (!(compute_moment(3) > kHistogramSkewness * std::pow(compute_moment(2), 1.5))) return {};
  const auto bend = static_cast<float>((1 - kSlopeAtZero * kSlopeAtZero) / (4 * mean));
  return std::isnormal(bend) ? kernels::Compander{kSlopeAtZero, bend} : kernels::Compander{};
}

// An error e moves a squared distance by 2·e·(the difference between two rows), so it matters most
// along the axes on which neighbors differ most: the step falls with the root of an axis's
// deviation. And a ratio test compares it with the distance to those neighbors, so the step grows
// with a cluster's deviation.
void set_gains(MixtureParameters& parameters, Goal goal) {
  if (goal == Goal::error) return;
  Clusters& clusters = parameters.clusters;
  // Weak axes distinguish similar descriptors, so precise matching attenuates them less.
  const double weakest = (goal == Goal::matches ? -2 : -1) * kLevelsPerOctave;
  const auto set = [&](Cluster& cluster, double reference_level) {
    const double mean_level = compute_mean_level(cluster);
    for (const std::uint8_t level : cluster.levels) {
      const double gain = reference_level - mean_level + std::max(level - mean_level, weakest) / 2;
      cluster.gains.push_back(
          static_cast<std::int8_t>(std::lround(std::clamp<double>(gain, -kMaxGain, kMaxGain))));
    }
  };
  double reference_level = 0;
  for (std::size_t c = 0; c < clusters.list.size(); ++c)
    reference_level += compute_mean_level(clusters.list[c]) * clusters.get_probability(c);
  for (Cluster& cluster : clusters.list) set(cluster, reference_level);
  set(parameters.root, compute_mean_level(parameters.root));
}

}  // namespace featpress::mixture
