#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "codec/entropy/alphabet.hpp"
#include "codec/entropy/step.hpp"

namespace featpress::codec {

/// A mixture, with what the entropy coder derives from it: the code for cluster ids, the number of
/// coefficients to code, and the expected rate at each step.
///
/// At rates too low for a cluster id to save more bits than it costs, all rows use the root.
class EntropyModel {
 public:
  explicit EntropyModel(MixtureParameters parameters);

  const MixtureModel& mixture() const { return mixture_; }
  const Alphabet& cluster_id_alphabet() const { return cluster_id_alphabet_; }

  /// The number of axes of cluster `c` up to the last that has `level` or more.
  std::uint32_t get_coded_length(std::size_t c, int level) const {
    return summaries_[c][std::clamp(level, 0, kLevels)].coded_length;
  }
  /// The sum over the axes of cluster `c` of how far their levels exceed `level`.
  float get_level_excess(std::size_t c, int level) const {
    return summaries_[c][std::clamp(level, 0, kLevels)].excess +
           static_cast<float>(std::max(-level, 0) * mixture_.n_features());
  }

  /// The finest step at which all rows use the root.
  Step root_step() const { return root_step_; }
  /// True if coding a cluster id clearly saves more bits than it costs at `bits_per_row`.
  bool is_clustered(double bits_per_row) const;
  /// The approximate step at which rows like the training rows take `bits_per_row`.
  Step predict_step(double bits_per_row) const;

 private:
  struct LevelSummary {
    std::uint32_t coded_length;
    float excess;
  };

  void summarize_cluster(std::size_t c);
  Step find_root_step() const;
  double predict_bits(int water_level, bool is_clustered) const;

  MixtureModel mixture_;
  Alphabet cluster_id_alphabet_;
  std::vector<std::array<LevelSummary, kLevels + 1>> summaries_;
  /// The mean number of axes at each level.
  std::array<double, kLevels> root_histogram_{}, cluster_histogram_{};
  double cluster_id_nats_ = 0;
  Step root_step_;
};

}  // namespace featpress::codec
