// The stored parameters of the predictive coder. kernels/lossless_prediction.hpp has their units.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "codec/lossless/symbol_alphabet.hpp"
#include "kernels/lossless_prediction.hpp"
#include "support/bytes.hpp"

namespace featpress::lossless {

using kernels::lossless::Term;

/// A linear function of the features of earlier columns.
struct SparsePredictor {
  static constexpr std::size_t kMaxTermCount = 255;

  std::vector<Term> terms;  ///< In ascending order of feature_index.
  std::int16_t bias = 0;
  std::uint8_t weight_step = 1;  ///< Every weight is a multiple of it.

  kernels::lossless::Predictor get_view() const {
    return {terms.data(), static_cast<std::uint32_t>(terms.size()), bias};
  }
};

/// The distributions of standardized residuals, one for each bin of the mean and of the level.
struct ResidualDistributions {
  static constexpr std::size_t kMaxContextCount = 64;

  std::vector<std::int16_t> mean_thresholds, level_thresholds;
  /// (context_count, kCellCount). Each row sums to kTotalMass.
  std::vector<std::uint16_t> masses;

  std::size_t get_context_count() const {
    return (mean_thresholds.size() + 1) * (level_thresholds.size() + 1);
  }
};

using SymbolBoundaries = std::array<std::int16_t, 257>;

struct PredictiveModel {
  bool has_row_maximum = false;  ///< Each row's largest symbol is coded first, as an extra column.
  SymbolBoundaries boundaries{};
  std::vector<SparsePredictor> predictors;  ///< (coded columns, 2): for the mean and the level.
  ResidualDistributions distributions;

  /// Fits the symbols that `alphabet` gives to the nonempty `rows`, for coding `total_row_count`
  /// such rows.
  static PredictiveModel fit(Bytes rows, const SymbolAlphabet& alphabet, std::size_t n_features,
                             std::uint64_t total_row_count);
  /// Throws FormatError unless the model is safe to give to the kernels.
  static PredictiveModel read(ByteReader& reader, std::size_t n_features);
  void write(ByteWriter& writer) const;
};

}  // namespace featpress::lossless
