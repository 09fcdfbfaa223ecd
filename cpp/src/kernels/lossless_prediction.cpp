#include "kernels/lossless_prediction_lanes.hpp"

namespace featpress::kernels::lossless {
namespace {

constexpr std::int32_t kSlotCount = 1 << kSymbolProbabilityBits;
constexpr std::int32_t kEscapeStart = 8 * kTotalMass;

/// floor(dividend / divisor) for |dividend| <= 2²³ and divisor >= 1. A float quotient of such
/// operands never rounds across an integer.
[[gnu::always_inline]] inline Ints divide_floor(Ints dividend, Ints divisor) {
  const Ints sign = dividend >> 31;
  return xsimd::to_int(divide_rounded(xsimd::to_float(dividend ^ sign), xsimd::to_float(divisor))) ^
         sign;
}

/// Writes the predictor's sum in each lane, clamped to [low, high].
[[gnu::always_inline]] inline void evaluate_predictor(const Predictor& predictor,
                                                      const std::int16_t* features,
                                                      std::int16_t low, std::int16_t high,
                                                      std::int16_t* results) {
  constexpr std::size_t kVectors = kLaneCount / kShortLanes;
  Shorts sums[kVectors];
  for (Shorts& sum : sums) sum = Shorts(predictor.bias);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < predictor.term_count; ++i) {
    const std::int16_t* feature = features + predictor.terms[i].feature_index * kLaneCount;
    const Shorts weight(predictor.terms[i].weight);
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      sums[v] += high_product(load(feature + v * kShortLanes), weight);
    }
  }
#pragma GCC unroll 8
  for (std::size_t v = 0; v < kVectors; ++v) {
    store(results + v * kShortLanes, xsimd::min(xsimd::max(sums[v], Shorts(low)), Shorts(high)));
  }
}

[[gnu::always_inline]] inline Shorts count_thresholds(const std::int16_t* thresholds,
                                                      std::size_t count, Shorts values) {
  Shorts bins(static_cast<std::int16_t>(count));
  for (std::size_t i = 0; i < count; ++i) bins += (values - Shorts(thresholds[i])) >> 15;
  return bins;
}

/// The distribution of one column in every lane of a group.
class ColumnDistribution {
 public:
  ColumnDistribution(const PredictionTables& tables, const RowGroup& group, std::size_t column)
      : tables_(tables), features_(group.features + column * kFeaturesPerColumn * kLaneCount) {
    alignas(64) std::int16_t levels[kLaneCount], contexts[kLaneCount];
    const Predictor* predictors = tables.predictors + 2 * column;
    evaluate_predictor(predictors[0], group.features, -kMaxPosition, kMaxPosition, means_);
    evaluate_predictor(predictors[1], group.features, 0, kMaxLevel, levels);
    const Shorts level_bin_count(static_cast<std::int16_t>(tables.level_threshold_count + 1));
    for (std::size_t i = 0; i < kLaneCount; i += kShortLanes) {
      const Shorts mean_bin =
          count_thresholds(tables.mean_thresholds, tables.mean_threshold_count, load(means_ + i));
      const Shorts level_bin =
          count_thresholds(tables.level_thresholds, tables.level_threshold_count, load(levels + i));
      store(contexts + i, mean_bin * level_bin_count + level_bin);
    }
    const bool is_bounded = tables.has_row_maximum && column > 0;
    for_each_vector([&](std::size_t v) {
      const std::size_t lane = v * kIntLanes;
      mean_[v] = load_sign_extended(means_ + lane);
      inverse_scale_[v] = xsimd::to_int(get_inverse_scale(load_sign_extended(levels + lane)));
      first_knot_[v] = load_sign_extended(contexts + lane) << 6;
      max_symbol_[v] = is_bounded ? load_widened(group.symbols + lane) : Ints(255);
    });
  }

  /// Writes the largest symbol whose interval starts at or before each slot.
  void find_symbols(const Ints* slots, Ints* symbols) const {
    Ints cells[kIntVectors], knots[kIntVectors], positions[kIntVectors];
    for_each_vector([&](std::size_t v) {
      cells[v] = gather_words(tables_.cells, (first_knot_[v] << 6) + (slots[v] >> 3)) & 255;
    });
    for_each_vector(
        [&](std::size_t v) { knots[v] = gather_words(tables_.knots, first_knot_[v] + cells[v]); });
    // Each rounded product of get_cumulative() is inverted to the largest input that it maps to at
    // most the target. An escape slot yields an arbitrary valid symbol.
    for_each_vector([&](std::size_t v) {
      const Ints knot = knots[v] & 0xFFFF;
      const Ints mass = xsimd::max((knots[v] >> 16) - knot, Ints(1));
      const Ints residual =
          (cells[v] << 6) + divide_floor(((slots[v] - (knot << 3)) << 3) + 7, mass);
      const Ints offset =
          divide_floor(((residual - kResidualOrigin) << 12) + 4095, inverse_scale_[v]);
      positions[v] = xsimd::min(xsimd::max(mean_[v] + offset + (kMaxPosition + 1), Ints(0)),
                                Ints(2 * kMaxPosition + 1));
    });
    for_each_vector([&](std::size_t v) {
      symbols[v] =
          xsimd::min(gather_words(tables_.symbols_by_position, positions[v]) & 255, max_symbol_[v]);
    });
  }

  /// Writes the intervals of `symbols`, and the column's features.
  void code_symbols(const Ints* symbols, Ints* starts, Ints* frequencies) const {
    Ints lower[kIntVectors], upper[kIntVectors];
    for_each_vector([&](std::size_t v) {
      const Ints pair = gather_words(tables_.boundaries, symbols[v]);
      lower[v] = pair << 16 >> 16;
      upper[v] = pair >> 16;
    });
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kIntVectors; v += 2) {
      store_features(pack_halves(lower[v] + upper[v], lower[v + 1] + upper[v + 1]),
                     load(means_ + v * kIntLanes), features_ + v * kIntLanes, kLaneCount);
    }
    for_each_vector([&](std::size_t v) {
      lower[v] = standardize_position(lower[v], mean_[v], inverse_scale_[v]);
      upper[v] = standardize_position(upper[v], mean_[v], inverse_scale_[v]);
    });
    for_each_vector([&](std::size_t v) {
      starts[v] = xsimd::select(symbols[v] == 0, Ints(0), get_cumulative(v, lower[v]));
      frequencies[v] = xsimd::select(symbols[v] == max_symbol_[v], Ints(kEscapeStart),
                                     get_cumulative(v, upper[v])) -
                       starts[v];
    });
  }

 private:
  Ints get_cumulative(std::size_t v, Ints residual) const {
    const Ints pair = gather_words(tables_.knots, first_knot_[v] + (residual >> 6));
    const Ints knot = pair & 0xFFFF;
    return (knot << 3) + ((((pair >> 16) - knot) * (residual & (kCellWidth - 1))) >> 3);
  }

  const PredictionTables& tables_;
  std::int16_t* features_;
  alignas(64) std::int16_t means_[kLaneCount];
  Ints mean_[kIntVectors], inverse_scale_[kIntVectors];
  Ints first_knot_[kIntVectors], max_symbol_[kIntVectors];
};

/// to[j][i] = from[i][j] for a (row_count, column_count) matrix.
void transpose_bytes(const std::uint8_t* from, std::size_t from_stride, std::size_t row_count,
                     std::size_t column_count, std::uint8_t* to, std::size_t to_stride) {
  // Tiles are 128 bits wide, which every instruction set interleaves in one instruction.
  constexpr std::size_t kTile = 16;
  using Line [[gnu::vector_size(kTile)]] = std::uint8_t;
  if (row_count < kTile || column_count < kTile) {
    for (std::size_t i = 0; i < row_count; ++i) {
      for (std::size_t j = 0; j < column_count; ++j)
        to[j * to_stride + i] = from[i * from_stride + j];
    }
    return;
  }
  const auto transpose_tile = [&](std::size_t row, std::size_t column) {
    Line lines[kTile], next[kTile];
    for (std::size_t k = 0; k < kTile; ++k) {
      __builtin_memcpy(&lines[k], from + (row + k) * from_stride + column, kTile);
    }
    for (std::size_t round = 1; round < kTile; round *= 2) {
      for (std::size_t k = 0; k < kTile / 2; ++k) {
        const Line a = lines[k], b = lines[k + kTile / 2];
        next[2 * k] =
            __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        next[2 * k + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13,
                                                  29, 14, 30, 15, 31);
      }
      for (std::size_t k = 0; k < kTile; ++k) lines[k] = next[k];
    }
    for (std::size_t k = 0; k < kTile; ++k) {
      __builtin_memcpy(to + (column + k) * to_stride + row, &lines[k], kTile);
    }
  };
  // The last tile in each direction overlaps the one before.
  for (std::size_t i = 0; i < row_count; i += kTile) {
    for (std::size_t j = 0; j < column_count; j += kTile) {
      transpose_tile(smaller(i, row_count - kTile), smaller(j, column_count - kTile));
    }
  }
}

void load_rows(const PredictionTables& tables, const std::uint8_t* rows, const RowGroup& group) {
  const std::size_t width = tables.column_count - tables.has_row_maximum;
  std::uint8_t* columns = group.symbols + tables.has_row_maximum * kLaneCount;
  transpose_bytes(rows, width, group.row_count, width, columns, kLaneCount);
  if (!tables.has_row_maximum) return;
  std::uint8_t maxima[kLaneCount] = {};
  for (const std::uint8_t* end = columns + width * kLaneCount; columns < end;
       columns += kLaneCount) {
    for (std::size_t lane = 0; lane < kLaneCount; ++lane)
      maxima[lane] = larger(maxima[lane], columns[lane]);
  }
  __builtin_memcpy(group.symbols, maxima, kLaneCount);
}

void store_rows(const PredictionTables& tables, const RowGroup& group, std::uint8_t* rows) {
  const std::size_t width = tables.column_count - tables.has_row_maximum;
  transpose_bytes(group.symbols + tables.has_row_maximum * kLaneCount, kLaneCount, width,
                  group.row_count, rows, width);
}

/// Selects the lanes of vector `v` that hold a row.
[[gnu::always_inline]] inline LaneMask select_rows(const RowGroup& group, std::size_t v) {
  static constexpr std::int32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kIndices) < Ints(static_cast<std::int32_t>(group.row_count - v * kIntLanes));
}

[[gnu::flatten]] std::size_t compute_intervals(const PredictionTables& tables,
                                               const RowGroup& group, std::uint32_t* intervals,
                                               std::uint8_t* escapes) {
  // The interval of all slots leaves a state unchanged.
  const Ints no_symbol(static_cast<std::int32_t>(pack_interval(0, kSlotCount)));
  const Ints escape(pack_interval(kEscapeStart, kSlotCount - kEscapeStart));
  std::size_t escape_count = 0;
  for (std::size_t column = 0; column < tables.column_count; ++column) {
    const std::uint8_t* column_symbols = group.symbols + column * kLaneCount;
    auto* packed = reinterpret_cast<std::int32_t*>(intervals) + column * kLaneCount;
    Ints symbols[kIntVectors], starts[kIntVectors], frequencies[kIntVectors];
    for_each_vector(
        [&](std::size_t v) { symbols[v] = load_widened(column_symbols + v * kIntLanes); });
    ColumnDistribution(tables, group, column).code_symbols(symbols, starts, frequencies);
    std::uint64_t escaped_lanes = 0;
    for_each_vector([&](std::size_t v) {
      const auto has_row = select_rows(group, v);
      const auto is_escaped = frequencies[v] == 0;
      const Ints interval = xsimd::select(is_escaped, escape, starts[v] | frequencies[v] << 16);
      store(packed + v * kIntLanes, xsimd::select(has_row, interval, no_symbol));
      escaped_lanes |= bits_of(is_escaped & has_row) << (v * kIntLanes);
    });
    for (; escaped_lanes != 0; escaped_lanes &= escaped_lanes - 1) {
      escapes[escape_count++] = column_symbols[__builtin_ctzll(escaped_lanes)];
    }
  }
  return escape_count;
}

[[gnu::flatten]] bool decode_group(const PredictionTables& tables, const RowGroup& group,
                                   RansStack& stack, const std::uint8_t*& escapes,
                                   const std::uint8_t* escapes_end) {
  RansLanes lanes(stack);
  for (std::size_t column = 0; column < tables.column_count; ++column) {
    std::uint8_t* column_symbols = group.symbols + column * kLaneCount;
    Ints slots[kIntVectors], symbols[kIntVectors], starts[kIntVectors], frequencies[kIntVectors];
    std::uint64_t escaped_lanes = 0;
    for_each_vector([&](std::size_t v) {
      slots[v] = lanes.states[v] & (kSlotCount - 1);
      escaped_lanes |= bits_of((slots[v] >= kEscapeStart) & select_rows(group, v))
                       << (v * kIntLanes);
    });
    const ColumnDistribution distribution(tables, group, column);
    distribution.find_symbols(slots, symbols);
    for_each_vector([&](std::size_t v) {
      store_narrowed<std::uint8_t>(column_symbols + v * kIntLanes, symbols[v]);
    });
    if (escaped_lanes != 0) [[unlikely]] {
      for (; escaped_lanes != 0; escaped_lanes &= escaped_lanes - 1) {
        if (escapes == escapes_end) return false;
        column_symbols[__builtin_ctzll(escaped_lanes)] = *escapes++;
      }
      for_each_vector(
          [&](std::size_t v) { symbols[v] = load_widened(column_symbols + v * kIntLanes); });
    }
    distribution.code_symbols(symbols, starts, frequencies);
    for_each_vector([&](std::size_t v) {
      const auto is_escaped = slots[v] >= kEscapeStart;
      const Ints start = xsimd::select(is_escaped, Ints(kEscapeStart), starts[v]);
      const Ints frequency =
          xsimd::select(is_escaped, Ints(kSlotCount - kEscapeStart), frequencies[v]);
      const Ints state = multiply_wrapping(frequency, shift_right_logical(lanes.states[v],
                                                                          kSymbolProbabilityBits)) +
                         slots[v] - start;
      lanes.states[v] = xsimd::select(select_rows(group, v), state, lanes.states[v]);
    });
    if (!lanes.refill()) return false;
  }
  return true;
}

}  // namespace

const PredictionKernels PredictionKernels::FEATPRESS_KERNEL_SET{
    lossless::load_rows, lossless::store_rows, lossless::compute_intervals, lossless::decode_group};

}  // namespace featpress::kernels::lossless
