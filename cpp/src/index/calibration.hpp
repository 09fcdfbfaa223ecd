// Chooses an index's search defaults, by searching its training sample.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "index/model.hpp"

namespace featpress::ivf {

/// Indices into a sample. There are no queries if the rows are too few to spare any.
struct CalibrationSplit {
  CalibrationSplit(std::size_t sample_count, std::size_t expected_row_count, std::uint64_t seed);

  std::vector<std::size_t> queries, training_rows;
  std::vector<std::size_t> indexed_rows;  ///< Some of training_rows.
};

/// The cheapest settings whose recall is close to the best that the codes allow. The model's
/// product gain is the unbiased one, and its other defaults are not read.
SearchDefaults calibrate(const Model& model, const fixed::TrainingSample& sample,
                         const CalibrationSplit& split, unsigned threads);

}  // namespace featpress::ivf
