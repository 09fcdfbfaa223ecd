#include "codec/entropy/entropy_model.hpp"

#include <numbers>
#include <utility>

namespace featpress::codec {
namespace {

/// Rate plus distortion by reverse water-filling, in nats.
double compute_lagrangian(const std::array<double, kLevels>& histogram, int water_level) {
  const double water_variance = mixture::level_to_variance(water_level);
  double sum = 0;
  for (int level = 0; level < kLevels; ++level) {
    sum += histogram[level] * (level > water_level
                                   ? double{kNatsPerLevel} * (level - water_level) + 0.5
                                   : 0.5 * mixture::level_to_variance(level) / water_variance);
  }
  return sum;
}

}  // namespace

EntropyModel::EntropyModel(MixtureParameters parameters)
    : mixture_(std::move(parameters)),
      cluster_id_alphabet_(mixture_.clusters().frequencies),
      summaries_(mixture_.cluster_count() + 1) {
  for (std::size_t c = 0; c < summaries_.size(); ++c) summarize_cluster(c);
  root_step_ = find_root_step();
}

void EntropyModel::summarize_cluster(std::size_t c) {
  const bool is_root = c == mixture_.root_index();
  const double probability = is_root ? 1 : mixture_.clusters().get_probability(c);
  if (!is_root) cluster_id_nats_ += probability * cluster_id_alphabet_.get_nats(c);
  std::array<std::uint32_t, kLevels> counts{};
  auto& summary = summaries_[c];
  for (std::uint32_t k = 0; k < mixture_.n_features(); ++k) {
    const std::uint8_t level = mixture_.get_levels(c)[k];
    (is_root ? root_histogram_ : cluster_histogram_)[level] += probability;
    ++counts[level];
    summary[level].coded_length = k + 1;
  }
  for (std::uint32_t level = kLevels, higher = 0; level-- > 0; higher += counts[level]) {
    summary[level] = {std::max(summary[level].coded_length, summary[level + 1].coded_length),
                      summary[level + 1].excess + static_cast<float>(higher)};
  }
}

Step EntropyModel::find_root_step() const {
  if (mixture_.cluster_count() == 1) return {Step::kFinest};
  int level = kLevels;
  while (level > 0 &&
         compute_lagrangian(root_histogram_, level - 1) <=
             cluster_id_nats_ + compute_lagrangian(cluster_histogram_, level - 1) + 1e-3)
    --level;
  return Step::from_water_level(level, mixture_.exponent());
}

bool EntropyModel::is_clustered(double bits_per_row) const {
  return mixture_.cluster_count() > 1 && bits_per_row > 1.1 * predict_bits(kLevels, true) + 1;
}

double EntropyModel::predict_bits(int water_level, bool is_clustered) const {
  const auto& histogram = is_clustered ? cluster_histogram_ : root_histogram_;
  double bits = is_clustered ? cluster_id_nats_ / std::numbers::ln2 : 0;
  for (int level = std::max(water_level, 0); level < kLevels; ++level)
    bits += histogram[level] * (level - water_level + 0.25) / kLevelsPerOctave;
  return bits;
}

Step EntropyModel::predict_step(double bits_per_row) const {
  const bool has_ids = is_clustered(bits_per_row);
  int fine = 0, coarse = kLevels;
  while (coarse - fine > 1) {
    const int middle = (fine + coarse) / 2;
    (predict_bits(middle, has_ids) > bits_per_row ? fine : coarse) = middle;
  }
  const double upper = predict_bits(fine, has_ids), lower = predict_bits(coarse, has_ids);
  return Step::from_water_level(
      fine + std::clamp((upper - bits_per_row) / (upper - lower + 1e-9), 0.0, 1.0),
      mixture_.exponent());
}

}  // namespace featpress::codec
