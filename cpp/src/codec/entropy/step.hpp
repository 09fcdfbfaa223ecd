#pragma once

#include <algorithm>
#include <cmath>
#include <compare>

#include "kernels/contexts.hpp"
#include "mixture/mixture_model.hpp"

namespace featpress::codec {

using mixture::get_padded_length;
using mixture::kLevels;
using mixture::kLevelsPerOctave;
using mixture::kNatsPerLevel;
using mixture::kUnitLevel;
using mixture::MixtureModel;
using mixture::MixtureParameters;
using mixture::Rows;

static_assert(kLevelsPerOctave == kernels::kLevelsPerOctave);

/// The quantizer's step, on a scale of 192 per octave, so that the decoder depends only on
/// integers.
struct Step {
  static constexpr int kPerOctave = 192, kPerLevel = kPerOctave / kLevelsPerOctave;
  static constexpr int kFinest = -120 * kPerOctave, kCoarsest = 120 * kPerOctave;
  /// A deviation of one step has the table of this level.
  static constexpr int kTableLevel = 14;
  /// The error has a deviation of a quarter step, which has the table of this level.
  static constexpr int kWaterTableLevel = 2;

  int index = 0;

  static Step from_index(double index) {
    return {static_cast<int>(std::lround(std::clamp<double>(index, kFinest, kCoarsest)))};
  }
  static Step from_size(double size) { return from_index(std::log2(size) * kPerOctave); }
  /// The step whose error has the deviation of a model's `level`.
  static Step from_water_level(double level, int exponent) {
    return from_index((level - kWaterTableLevel + kTableLevel - kUnitLevel) * kPerLevel +
                      exponent * kPerOctave);
  }

  double size() const { return std::exp2(static_cast<double>(index) / kPerOctave); }

  /// The lowest level of a model that is coded; it has the table of level 0. Rows round the step
  /// to a level by different amounts of `dither`, so that a blob's size is continuous in the step.
  int get_first_level(int exponent, int dither = kPerLevel / 2) const {
    return (index - kFinest + dither) / kPerLevel + kFinest / kPerLevel -
           exponent * kLevelsPerOctave + kUnitLevel - kTableLevel;
  }
  int get_water_level(int exponent) const { return get_first_level(exponent) + kWaterTableLevel; }

  auto operator<=>(const Step&) const = default;
};

}  // namespace featpress::codec
