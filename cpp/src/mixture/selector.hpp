#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "base/lazy.hpp"
#include "kernels/selection.hpp"
#include "mixture/clusters.hpp"
#include "mixture/rows.hpp"

namespace featpress::mixture {

/// Finds the cluster with the lowest coding cost for each row, among those with the nearest means.
/// Its tables are laid out for the instruction set that was active when it was built. A cluster's
/// axes are rounded when it is first a candidate.
class Selector {
 public:
  using GetAxes = std::function<PaddedMatrix(std::size_t transform)>;

  /// `get_axes` returns a transform's axes as columns, from any thread. `clusters` must outlive
  /// this.
  Selector(const Clusters& clusters, GetAxes get_axes);

  /// Writes each row's best cluster, and its second best unless `second` is empty. Deviations below
  /// `water_level` would not be coded, so they count as that level.
  void select(const Rows& rows, int water_level, std::span<std::uint16_t> best,
              std::span<std::uint16_t> second = {}) const;

 private:
  /// The arrays of kernels::RoundedColumns.
  struct Columns {
    Buffer<std::int32_t> words, bias_corrections;
    Buffer<float> scales, offsets;
  };

  struct Axes {
    Columns columns;
    Buffer<float> precisions, squared_scales;
  };

  Columns round_columns(MatrixView<const float> vectors, const float* origin) const;
  std::vector<float> compute_mean_offset(std::size_t cluster) const;
  const Axes& get_rounded_axes(std::size_t cluster) const;
  Buffer<std::uint16_t> find_candidates(const kernels::RoundedRows& rows) const;
  Buffer<float> compute_costs(const kernels::RoundedRows& rows,
                              std::span<const std::uint16_t> candidates, int water_level) const;

  const Clusters& clusters_;
  GetAxes get_axes_;
  const kernels::SelectionKernels& kernels_;
  std::size_t word_count_;
  Columns means_;
  Buffer<float> mean_norms_, mean_factors_;
  std::vector<Lazy<Axes>> axes_;
};

}  // namespace featpress::mixture
