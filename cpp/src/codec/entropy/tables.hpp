// The part of a model that says how quantized rows are distributed.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/buffer.hpp"
#include "codec/entropy/alphabet.hpp"
#include "codec/entropy/step.hpp"
#include "kernels/coefficients.hpp"
#include "kernels/trellis.hpp"

namespace featpress::codec {

/// A row's mode says how its deviations differ from its cluster's. The first few add these levels.
/// The rest, for rows unlike the training rows, code every axis and put a floor under its table
/// level: 0, then an octave higher each.
constexpr std::array<int, kernels::kScales> kScaleLevels{-10, -6, -4, -2, 0, 2, 4, 7};
constexpr std::size_t kModes = kernels::kScales + 1 + kernels::kTopLevel / kLevelsPerOctave;

/// The knots of a band's curve, in steps.
constexpr std::array<float, kernels::kKnots> kKnotSteps{-0.1f, 0,    0.1f, 0.2f,
                                                        0.4f,  0.8f, 1.5f, 2.5f};
constexpr float kCurveUnit = 1.0f / 64;

constexpr std::size_t kBands = 6;
constexpr std::size_t kSymbolTables = 2 * kernels::kTableLevels;

struct SymbolTable {
  static constexpr std::size_t kMagnitudes = kernels::kSymbols / 2, kCentroids = 3;

  /// For each magnitude from 0, the frequency of either sign. The escape has the remainder.
  std::vector<std::uint16_t> frequencies;
  /// In eighths of half a step, from -8 to 7, for magnitudes 1, 2 and the rest.
  std::array<std::int8_t, kCentroids> centroids{};
};

/// The statistics that depend on the rate. Each band covers an octave of steps.
struct Band {
  std::vector<std::uint16_t> mode_frequencies;
  /// Moves values of non-negative rows to their expectation, which near zero is not the Gaussian's.
  std::array<std::int8_t, kernels::kKnots> curve{};
};

struct Statistics {
  Step first_band;  ///< The middle of the coarsest.
  std::array<Band, kBands> bands;
  std::array<SymbolTable, kSymbolTables> symbols;
};

/// Statistics in the forms that coding needs.
class CodingTables {
 public:
  /// Throws FormatError if frequencies have the wrong sum.
  explicit CodingTables(Statistics statistics);

  const Statistics& statistics() const { return statistics_; }
  const std::int32_t* costs() const { return costs_.data(); }
  kernels::RansTables rans_tables() const { return {codes_.data(), slots_.data()}; }

  std::size_t get_band(Step step) const {
    const int finer = statistics_.first_band.index - step.index + Step::kPerOctave / 2;
    return std::min<std::size_t>(std::max(finer, 0) / Step::kPerOctave, kBands - 1);
  }
  const Alphabet& get_modes(Step step) const { return modes_[get_band(step)]; }

 private:
  void build_rans_table(std::size_t table);
  void compute_costs(std::size_t level);

  Statistics statistics_;
  std::vector<Alphabet> modes_;
  Buffer<std::int32_t> costs_, codes_, slots_;
};

}  // namespace featpress::codec
