#include "kernels/selection.hpp"

#include <type_traits>

#include "kernels/intrinsics.hpp"
#include "kernels/transpose.hpp"

namespace featpress::kernels {
namespace {

using Ints = Batch<std::int32_t>;
using Floats = Batch<float>;

constexpr std::size_t kPerWord = kHasShortSums ? 4 : kIntegersPerWord;
using Narrow = std::conditional_t<kPerWord == 4, std::uint8_t, std::int16_t>;

constexpr std::size_t kStep = Ints::size;

// Rounding lengthens half a run by 4 at most, and 181² fits a short sum.
constexpr float kMaxHalfRunNorm = 177;
constexpr float kMinMagnitude = 1e-12f;

/// The largest norm of the values that contribute to a short sum.
[[gnu::always_inline]] inline float compute_max_half_run_norm(const float* values,
                                                              std::size_t count) {
  static constexpr float kLowHalves[] = {1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0};
  float max_squared_norm = 0;
  for (std::size_t first = 0; first < count; first += kRunWords * kPerWord) {
    Floats squares(0.0f);
    for (std::size_t j = first; j < smaller(count, first + kRunWords * kPerWord); j += kStep)
      squares = xsimd::fma(load(values + j), load(values + j), squares);
    const Floats low = squares * load(kLowHalves);
    max_squared_norm =
        larger(max_squared_norm, larger(xsimd::reduce_add(low), xsimd::reduce_add(squares - low)));
  }
  return __builtin_sqrtf(max_squared_norm);
}

/// The value of the integer 1 in a rounded row.
[[gnu::always_inline]] inline float compute_row_scale(const float* values, std::size_t count) {
  Floats largest(kMinMagnitude);
  for (std::size_t j = 0; j < count; j += kStep)
    largest = xsimd::max(largest, xsimd::abs(load(values + j)));
  const float scale = xsimd::reduce_max(largest) / 127;
  return kHasShortSums ? larger(scale, compute_max_half_run_norm(values, count) / kMaxHalfRunNorm)
                       : scale;
}

/// The same for the columns of `vectors` from `first` on, one per lane.
Floats compute_column_scales(MatrixView<const float> vectors, std::size_t first) {
  Floats largest(kMinMagnitude), max_squared_norm(0.0f);
  for (std::size_t run = 0; run < vectors.rows; run += kRunWords * kPerWord) {
    Floats squared_norms[2] = {0.0f, 0.0f};
#pragma GCC unroll 4
    for (std::size_t i = run; i < smaller(vectors.rows, run + kRunWords * kPerWord); ++i) {
      const Floats values = load(vectors.data + i * vectors.stride + first);
      largest = xsimd::max(largest, xsimd::abs(values));
      squared_norms[i / 2 % 2] += values * values;
    }
    max_squared_norm = xsimd::max(max_squared_norm, xsimd::max(squared_norms[0], squared_norms[1]));
  }
  if constexpr (!kHasShortSums) return largest / 127;
  return xsimd::max(largest / 64, xsimd::sqrt(max_squared_norm) / kMaxHalfRunNorm);
}

void round_columns(MatrixView<const float> vectors, const float* origin,
                   const RoundedColumns& out) {
  constexpr int kBits = 32 / kPerWord;
  const std::size_t depth = (vectors.rows + kPerWord - 1) / kPerWord;
  const std::size_t run_words = kHasShortSums ? kRunWords : depth;
  for (std::size_t first = 0; first < vectors.cols; first += kStep) {
    const Floats scales = compute_column_scales(vectors, first), factors = Floats(1.0f) / scales;
    std::int32_t* const words = out.words + first / 16 * 16 * depth + first % 16;
    Floats offsets(0.0f);
    for (std::size_t run = 0; run * run_words < depth; ++run) {
      Ints halves[2] = {0, 0};
      for (std::size_t w = run * run_words; w < smaller(depth, (run + 1) * run_words); ++w) {
        Ints word(0);
#pragma GCC unroll 4
        for (std::size_t part = 0; part < kPerWord; ++part) {
          const std::size_t i = w * kPerWord + part;
          if (i >= vectors.rows) break;
          const Ints integers =
              xsimd::nearbyint_as_int(load(vectors.data + i * vectors.stride + first) * factors);
          word |= (integers & ((1 << kBits) - 1)) << static_cast<int>(part * kBits);
          halves[part / 2] -= integers * kRowBias;
          offsets += xsimd::to_float(integers) * origin[i];
        }
        store(words + w * 16, word);
      }
      store(out.bias_corrections + run * vectors.cols + first,
            kHasShortSums ? (halves[0] & 0xFFFF) | halves[1] << 16 : halves[0] + halves[1]);
    }
    store(out.scales + first, scales);
    store(out.offsets + first, offsets);
  }
}

/// Fills a tile of dot products. start(run, i, j) begins a sum, and add(sums, w) takes in a word.
template <std::size_t Height, std::size_t Width>
[[gnu::always_inline]] inline void sum_runs(Ints (&totals)[Height][Width], std::size_t depth,
                                            auto start, auto add) {
  const auto each = [](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (std::size_t at = 0; at < Height * Width; ++at) body(at / Width, at % Width);
  };
  const auto sum_run = [&](auto& sums, std::size_t first,
                           std::size_t end) __attribute__((always_inline)) {
    each([&](std::size_t i, std::size_t j) { sums[i][j] = start(first / kRunWords, i, j); });
    do add(sums, first);
    while (++first < end);
  };
  if constexpr (!kHasShortSums) return sum_run(totals, 0, depth);

  each([&](std::size_t i, std::size_t j) { totals[i][j] = 0; });
  for (std::size_t first = 0; first < depth; first += kRunWords) {
    Ints sums[Height][Width];
    sum_run(sums, first, smaller(depth, first + kRunWords));
    each([&](std::size_t i, std::size_t j) {
      const auto halves = xsimd::bitwise_cast<std::int16_t>(sums[i][j]);
      totals[i][j] = add_pair_products(totals[i][j], halves, Batch<std::int16_t>(1));
    });
  }
}

void round_rows(MatrixView<const float> rows, const RoundedRows& out, std::size_t first) {
  const std::size_t width = (rows.cols + 15) / 16 * 16;
  for (std::size_t i = 0; i < rows.rows; ++i)
    out.scales[first + i] = compute_row_scale(rows.data + i * rows.stride, width);
  for (std::size_t i = 0; i < rows.rows; ++i) {
    const float* row = rows.data + i * rows.stride;
    const Floats factor(1 / out.scales[first + i]);
    auto* to = reinterpret_cast<Narrow*>(out.words.data + (first + i) * out.words.stride);
    for (std::size_t j = 0; j < width; j += kStep) {
      store_narrowed<Narrow>(
          to + j, xsimd::to_int(xsimd::fma(load(row + j), factor, Floats(kRowBias + 0.5f))));
    }
  }
}

// Each lane follows one row, so keeping the best few takes only min and max. A score's low bits
// carry its cluster.
void find_nearest(const RoundedRows& rows, const RoundedMeans& means, std::int32_t* scratch,
                  std::uint16_t* out) {
  constexpr std::size_t kMeans = kRegisters / 4, kRows = 2 * kStep;
  constexpr int kCluster = (1 << kClusterBits) - 1;
  const std::size_t depth = rows.words.cols;
  for (std::size_t first = 0; first < rows.words.rows; first += kRows) {
    transpose(rows.words.data + first * rows.words.stride, rows.words.stride, kRows, depth, scratch,
              kRows);
    Floats best[2][kCandidates];
    for (auto& half : best) {
      for (Floats& score : half) score = 0x1p127f;
    }
    for (std::size_t mean = 0; mean < means.count; mean += kMeans) {
      Ints sums[kMeans][2];
      const std::int32_t* words = means.words + mean / 16 * 16 * depth + mean % 16;
      const auto start = [&](std::size_t run, std::size_t c, std::size_t) {
        return Ints(means.bias_corrections[run * means.count + mean + c]);
      };
      sum_runs(sums, depth, start, [&](auto& tile, std::size_t w) {
        const Ints low = load(scratch + w * kRows), high = load(scratch + w * kRows + kStep);
#pragma GCC unroll 8
        for (std::size_t c = 0; c < kMeans; ++c) {
          const Ints word(words[w * 16 + c]);
          tile[c][0] = add_small_products(tile[c][0], low, word);
          tile[c][1] = add_small_products(tile[c][1], high, word);
        }
      });
#pragma GCC unroll 2
      for (std::size_t half = 0; half < 2; ++half) {
        const Floats scales = load(rows.scales + first + half * kStep);
#pragma GCC unroll 8
        for (std::size_t c = 0; c < kMeans; ++c) {
          const Floats exact =
              xsimd::fma(xsimd::to_float(sums[c][half]), scales * means.factors[mean + c],
                         Floats(means.norms[mean + c]));
          Floats score = xsimd::bitwise_cast<float>(
              (xsimd::bitwise_cast<std::int32_t>(exact) & ~kCluster) | static_cast<int>(mean + c));
#pragma GCC unroll 8
          for (Floats& kept : best[half]) {
            const Floats lower = xsimd::min(kept, score);
            score = xsimd::max(kept, score);
            kept = lower;
          }
        }
      }
    }
    std::int32_t found[kCandidates][kRows];
    for (std::size_t c = 0; c < kCandidates; ++c) {
      for (std::size_t half = 0; half < 2; ++half) {
        store(found[c] + half * kStep, xsimd::bitwise_cast<std::int32_t>(best[half][c]) & kCluster);
      }
    }
    for (std::size_t r = 0; r < kRows; ++r) {
      for (std::size_t c = 0; c < kCandidates; ++c)
        *out++ = static_cast<std::uint16_t>(found[c][r]);
    }
  }
}

void compute_costs(const RoundedRows& rows, const RoundedAxes& shared, float max_precision,
                   const std::uint32_t* pairs, std::size_t count, float* costs) {
  constexpr std::size_t kRows = 4, kVectors = kRegisters / 8;
  const RoundedAxes axes = shared;  // A copy cannot alias the costs, so it stays in registers.
  const std::size_t depth = rows.words.cols;
  const std::int32_t* next_words = axes.next_words;
  for (std::size_t first = 0; first < count; first += kRows) {
    std::uint32_t tile[kRows];
    const std::int32_t* words[kRows];
    Floats totals[kRows];
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kRows; ++r) {
      tile[r] = pairs[smaller(first + r, count - 1)];
      words[r] = rows.words.data + tile[r] / kCandidates * rows.words.stride;
      totals[r] = 0.0f;
      const std::int32_t* next_row =
          rows.words.data +
          pairs[smaller(first + kRows + r, count - 1)] / kCandidates * rows.words.stride;
      __builtin_prefetch(next_row);
      __builtin_prefetch(next_row + 16);
    }
    for (std::size_t axis = 0; axis < axes.count; axis += kVectors * kStep) {
      Ints sums[kRows][kVectors];
      const auto start = [&](std::size_t run, std::size_t, std::size_t v) {
        return load(axes.bias_corrections + run * axes.count + axis + v * kStep);
      };
      const std::int32_t* panel = axes.words + axis / 16 * 16 * depth + axis % 16;
      const std::size_t prefetch_stride =
          next_words < axes.next_words + axes.count * depth ? 16 : 0;
      sum_runs(sums, depth, start, [&](auto& partial_sums, std::size_t w) {
        __builtin_prefetch(next_words, 0, 2);
        Ints weights[kVectors];
#pragma GCC unroll 4
        for (std::size_t v = 0; v < kVectors; ++v)
          weights[v] = load(panel + v * kStep / 16 * 16 * depth + v * kStep % 16);
#pragma GCC unroll 4
        for (std::size_t r = 0; r < kRows; ++r) {
          const Ints word(words[r][w]);
#pragma GCC unroll 4
          for (std::size_t v = 0; v < kVectors; ++v)
            partial_sums[r][v] = add_small_products(partial_sums[r][v], word, weights[v]);
        }
        panel += 16;
        next_words += prefetch_stride;
      });
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kVectors; ++v) {
        const std::size_t at = axis + v * kStep;
        const Floats precision =
            xsimd::min(load(axes.precisions + at), load(axes.squared_scales + at) * max_precision);
#pragma GCC unroll 4
        for (std::size_t r = 0; r < kRows; ++r) {
          const Floats scale(rows.scales[tile[r] / kCandidates]);
          const Floats offset =
              xsimd::fms(xsimd::to_float(sums[r][v]), scale, load(axes.offsets + at));
          totals[r] = xsimd::fma(offset * offset, precision, totals[r]);
        }
      }
    }
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kRows; ++r) costs[tile[r]] = xsimd::reduce_add(totals[r]);
  }
}

}  // namespace

const SelectionKernels SelectionKernels::FEATPRESS_KERNEL_SET{kPerWord,
                                                              kHasShortSums,
                                                              kernels::round_columns,
                                                              kernels::round_rows,
                                                              kernels::find_nearest,
                                                              kernels::compute_costs};

}  // namespace featpress::kernels
