#include "codec/entropy/segment.hpp"

namespace featpress::codec {

SegmentPlan::SegmentPlan(const EntropyModel& model, std::size_t row_count)
    : clusters(row_count),
      modes(row_count),
      model_(model),
      contexts_(get_padded_length(model.mixture().n_features()) * kernels::kMaxLanes, 0),
      indices_(contexts_.size()),
      values_(contexts_.size(), 0.0f) {}

kernels::LaneGroup SegmentPlan::make_group(std::span<const std::uint32_t> rows, Step step) {
  const MixtureModel& mixture = model_.mixture();
  const std::size_t n_features = mixture.n_features();
  const int exponent = mixture.exponent();
  std::int32_t depth = 0;
  for (std::size_t lane = 0; lane < rows.size(); ++lane) {
    const std::uint32_t row = rows[lane];
    const int first_level =
        step.get_first_level(exponent, static_cast<int>((13 * row + 16) % Step::kPerLevel));
    const int floor_octaves = modes[row] - static_cast<int>(kernels::kScales);
    const int offset = (floor_octaves < 0 ? kScaleLevels[modes[row]] : 0) - first_level;
    settings_.first[lane] =
        static_cast<std::int32_t>(clusters[row] * get_padded_length(n_features));
    settings_.offset[lane] = offset;
    settings_.floor[lane] = std::max(floor_octaves, 0) * kLevelsPerOctave;
    settings_.coded_length[lane] = static_cast<std::int32_t>(
        floor_octaves < 0 ? model_.get_coded_length(clusters[row], -offset) : n_features);
    depth = std::max(depth, settings_.coded_length[lane]);
  }
  std::fill(settings_.coded_length + rows.size(), std::end(settings_.coded_length), 0);
  const kernels::LaneGroup group{rows.size(),
                                 static_cast<std::size_t>(depth),
                                 settings_.coded_length,
                                 contexts_.data(),
                                 values_.data(),
                                 indices_.data()};
  kernels::active<kernels::ContextKernels>().find_contexts(mixture.get_levels(0), settings_, group);
  return group;
}

}  // namespace featpress::codec
