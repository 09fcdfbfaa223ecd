#include "mixture/mixture_model.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/threads.hpp"

namespace featpress::mixture {

MixtureModel::MixtureModel(MixtureParameters parameters)
    : parameters_(std::move(parameters)),
      stride_(get_padded_length(n_features())),
      means_((cluster_count() + 1) * stride_, 0.0f),
      precisions_(means_),
      gains_(means_),
      inverse_gains_(means_),
      levels_(means_.size(), 0) {
  for (const Basis& basis : parameters_.bases) {
    forward_.emplace_back(basis, Transform::Direction::forward);
    inverse_.emplace_back(basis, Transform::Direction::inverse);
  }
  const auto get_variance = [](int level) { return static_cast<float>(level_to_variance(level)); };
  for (std::size_t c = 0; c <= cluster_count(); ++c) {
    const Cluster& cluster = get_cluster(c);
    for (std::size_t k = 0, i = c * stride_; k < n_features(); ++k, ++i) {
      const int gain = cluster.gains.empty() ? 0 : cluster.gains[k];
      gains_[i] = std::sqrt(get_variance(kUnitLevel + gain));
      inverse_gains_[i] = std::sqrt(get_variance(kUnitLevel - gain));
      levels_[i] = static_cast<std::uint8_t>(std::clamp(cluster.levels[k] + gain, 0, kLevels - 1));
      means_[i] =
          clusters().center[k] + static_cast<float>(cluster.offset[k]) * cluster.offset_scale;
      precisions_[i] = 0.5f / get_variance(levels_[i]);
    }
  }
}

void MixtureModel::apply_gains(std::size_t c, MatrixView<float> coefficients) const {
  if (get_cluster(c).gains.empty()) return;
  kernels::active<kernels::CoefficientKernels>().scale_columns(coefficients, &gains_[c * stride_]);
}

void MixtureModel::remove_gains(std::size_t c, MatrixView<float> coefficients) const {
  if (get_cluster(c).gains.empty()) return;
  kernels::active<kernels::CoefficientKernels>().scale_columns(coefficients,
                                                               &inverse_gains_[c * stride_]);
}

void MixtureModel::select_clusters(const Rows& rows, int water_level,
                                   std::span<std::uint16_t> clusters) const {
  const auto get_axes = [this](std::size_t transform) {
    poll_interrupt();
    PaddedMatrix axes = expand_basis<float>(parameters_.bases[transform]);
    forward_[transform].prepare(axes);
    return axes;
  };
  selectors_[static_cast<std::size_t>(kernels::active_set())]
      .get([&] { return Selector(parameters_.clusters, get_axes); })
      .select(rows, water_level, clusters);
}

}  // namespace featpress::mixture
