// The predictive model's distributions: of all symbols together, and of standardized residuals.
#pragma once

#include <cstdint>
#include <span>

#include "codec/lossless/byte_stream.hpp"
#include "codec/lossless/predictive_model.hpp"

namespace featpress::lossless {

/// Positions at which the counted symbols have a normal distribution. For SIFT this acts much like
/// a cube root, and for other data it also absorbs gaps and peaks.
SymbolBoundaries fit_boundaries(const ByteHistogram& histogram);

/// One coded symbol: its prediction, and the standardized residuals that it covers.
struct ResidualSample {
  std::int16_t mean, level, lower, upper;
};

/// Fits as many contexts to nonempty `samples` as coding `total_symbol_count` symbols repays.
ResidualDistributions fit_distributions(std::span<const ResidualSample> samples,
                                        double total_symbol_count);

}  // namespace featpress::lossless
