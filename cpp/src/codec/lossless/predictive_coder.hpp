#pragma once

#include <cstdint>
#include <vector>

#include "codec/lossless/predictive_model.hpp"

namespace featpress::lossless {

/// Codes rows of byte symbols, each from a distribution that the row's earlier symbols determine.
class PredictiveCoder {
 public:
  explicit PredictiveCoder(PredictiveModel model);
  PredictiveCoder(const PredictiveCoder&) = delete;
  PredictiveCoder& operator=(const PredictiveCoder&) = delete;

  /// `symbols` is (rows, n_features), with at least one row.
  void encode(Bytes symbols, ByteWriter& writer) const;
  void decode(ByteReader& reader, MutableBytes symbols) const;

 private:
  PredictiveModel model_;
  std::size_t n_features_;
  std::vector<kernels::lossless::Predictor> predictors_;
  std::vector<std::uint8_t> symbols_by_position_, cells_;
  std::vector<std::uint16_t> knots_;
  kernels::lossless::PredictionTables tables_{};  ///< Points into the members above.
};

}  // namespace featpress::lossless
