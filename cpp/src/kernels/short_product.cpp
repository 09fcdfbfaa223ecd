#include "kernels/short_product.hpp"

#include "kernels/intrinsics.hpp"

namespace featpress::kernels {
namespace {

using Ints = Batch<std::int32_t>;
using Floats = Batch<float>;

constexpr std::size_t kStep = Ints::size;
// A tile's sums fill three quarters of the registers at most.
constexpr std::size_t kTileVectors = kRegisters / 8, kTileRows = kStep > 4 ? 6 : 4;

void round_rows(MatrixView<const float> rows, MatrixView<std::int32_t> words, bool* overflows) {
  for (std::size_t i = 0; i < rows.rows; ++i) {
    const float* row = rows.data + i * rows.stride;
    Floats energy(0.0f);
    for (std::size_t j = 0; j < rows.cols; j += kStep) {
      const Floats values = load(row + j);
      energy = xsimd::fma(values, values, energy);
      store_narrowed<std::int16_t>(words.data + i * words.stride + j / 2,
                                   xsimd::nearbyint_as_int(values * kShortRowScale));
    }
    overflows[i] = !(xsimd::reduce_add(energy) < kMaxShortRowNorm * kMaxShortRowNorm);
  }
}

void round_matrix(MatrixView<const float> matrix, std::int32_t* __restrict words) {
  const auto round = [](float value) {
    return static_cast<std::int32_t>(value * double{kShortMatrixScale} + 32768.5) - 32768;
  };
  const std::size_t column_count =
      (matrix.cols + kShortColumnMultiple - 1) / kShortColumnMultiple * kShortColumnMultiple;
  for (std::size_t first = 0; first < column_count; first += kShortPanel) {
    for (std::size_t i = 0; i < matrix.rows; i += 2, words += kShortPanel) {
      const float* const row = matrix.data + i * matrix.stride + first;
      for (std::size_t j = 0; j < kShortPanel; ++j)
        words[j] = (round(row[j]) & 0xFFFF) | round(row[matrix.stride + j]) << 16;
    }
  }
}

struct Job {
  MatrixView<const std::int32_t> words;
  ShortMatrix matrix;
  float scale;
  MatrixView<float> out;
  const std::int32_t* next_matrix;
  std::size_t prefetch_remaining;
};

/// Rows from `first` on, times the tile of the matrix at `column`.
template <std::size_t Rows>
[[gnu::noinline]] void multiply_rows(Job& job, std::size_t first, std::size_t column) {
  const std::size_t depth = job.words.cols, stride = job.words.stride;
  const std::size_t panel_size = kShortPanel * job.matrix.word_count;
  for (; job.out.rows - first >= Rows; first += Rows) {
    const std::int32_t* const rows = job.words.data + first * stride;
    Ints sums[Rows][kTileVectors];
    for (auto& row : sums) {
      for (Ints& sum : row) sum = 0;
    }
    const std::int32_t* line =
        job.matrix.words + column / kShortPanel * panel_size + column % kShortPanel;
    // One cache line per step; once all are prefetched, the last one repeatedly.
    const std::int32_t* next_matrix = job.next_matrix;
    const std::size_t prefetch_stride = job.prefetch_remaining ? 16 : 0;
    const std::size_t prefetched = smaller(job.prefetch_remaining, prefetch_stride * depth);
    job.next_matrix += prefetched;
    job.prefetch_remaining -= prefetched;
    for (std::size_t w = 0; w < depth; ++w, line += kShortPanel, next_matrix += prefetch_stride) {
      __builtin_prefetch(next_matrix, 0, 2);
      Ints weights[kTileVectors];
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kTileVectors; ++v)
        weights[v] = load(line + v * kStep / kShortPanel * panel_size + v * kStep % kShortPanel);
#pragma GCC unroll 6
      for (std::size_t r = 0; r < Rows; ++r) {
        const auto pair = xsimd::bitwise_cast<std::int16_t>(Ints(rows[r * stride + w]));
#pragma GCC unroll 4
        for (std::size_t v = 0; v < kTileVectors; ++v) {
          sums[r][v] =
              add_pair_products(sums[r][v], pair, xsimd::bitwise_cast<std::int16_t>(weights[v]));
        }
      }
    }
    const Floats scale(job.scale);
    const std::size_t width = job.out.cols - column, out_stride = job.out.stride;
    float* const out = job.out.data + first * out_stride + column;
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kTileVectors; ++v) {
      if (v * kStep >= width) break;
#pragma GCC unroll 6
      for (std::size_t r = 0; r < Rows; ++r)
        store(out + r * out_stride + v * kStep, xsimd::to_float(sums[r][v]) * scale);
    }
  }
  if constexpr (Rows > 1) {
    if (first < job.out.rows) multiply_rows<Rows - 1>(job, first, column);
  }
}

// A tile of the matrix stays in the L1 cache while all rows pass over it.
void multiply_shorts(MatrixView<const std::int32_t> words, ShortMatrix matrix, float scale,
                     MatrixView<float> out, const std::int32_t* next_matrix) {
  Job job{words, matrix, scale, out, next_matrix, next_matrix == matrix.words ? 0 : matrix.size};
  for (std::size_t column = 0; column < out.cols; column += kTileVectors * kStep)
    multiply_rows<kTileRows>(job, 0, column);
}

}  // namespace

const ShortProductKernels ShortProductKernels::FEATPRESS_KERNEL_SET{kernels::round_matrix,
                                                                    round_rows, multiply_shorts};

}  // namespace featpress::kernels
