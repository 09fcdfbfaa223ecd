#include "kernels/coefficients.hpp"

#include "kernels/intrinsics.hpp"
#include "kernels/transpose.hpp"

namespace featpress::kernels {
namespace {

using Floats = Batch<float>;
constexpr std::size_t kStep = Floats::size;
// The rows are scattered, so the hardware cannot tell which comes next.
constexpr std::size_t kPrefetchRows = 4;

template <class T>
[[gnu::always_inline]] inline void prefetch(const T* row, std::size_t count) {
  for (std::size_t j = 0; j < count; j += 64 / sizeof(T)) __builtin_prefetch(row + j);
}

template <class T>
void center_rows(MatrixView<const T> rows, const std::uint32_t* order, Compander compander,
                 const float* mean, float scale, MatrixView<float> out, ValueRange& range) {
  Floats lowest(range.lowest), highest(range.highest);
  const bool is_companded = compander.bend != 0;
  const float knee = compander.slope / 2, inverse_bend = is_companded ? 1 / compander.bend : 0;
  const auto compand = [&](Floats values) {
    lowest = xsimd::min(lowest, values);
    highest = xsimd::max(highest, values);
    if (!is_companded) return values;
    const Floats root =
        xsimd::sqrt(xsimd::fma(xsimd::abs(values), Floats(compander.bend), Floats(knee * knee)));
    return ((root - knee) * inverse_bend) ^ xsimd::bitofsign(values);
  };
  for (std::size_t i = 0; i < out.rows; ++i) {
    if (i + kPrefetchRows < out.rows)
      prefetch(rows.data + order[i + kPrefetchRows] * rows.stride, rows.cols);
    const T* row = rows.data + order[i] * rows.stride;
    float* to = out.data + i * out.stride;
    std::size_t j = 0;
    for (; j + kStep <= rows.cols; j += kStep)
      store(to + j, (compand(load_floats(row + j)) - load(mean + j)) * scale);
    for (; j < rows.cols; ++j)
      to[j] = (compand(static_cast<float>(row[j])).first() - mean[j]) * scale;
  }
  range = {xsimd::reduce_min(lowest), xsimd::reduce_max(highest)};
}

void choose_scales(const ScaleModels& models, MatrixView<const float> rows, ScaleChoice* out) {
  alignas(64) static constexpr float kLaneIndices[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                       8, 9, 10, 11, 12, 13, 14, 15};
  const Floats max_precision(models.max_precision);
  for (std::size_t i = 0; i < rows.rows; ++i) {
    const float* row = rows.data + i * rows.stride;
    Floats sums[kScales], energy(0.0f);
    for (Floats& sum : sums) sum = 0.0f;
    for (std::size_t j = 0; j < rows.cols; j += kStep) {
      const Floats squares = load(row + j) * load(row + j),
                   precisions = load(models.precisions + j);
      energy += squares;
#pragma GCC unroll 8
      for (std::size_t s = 0; s < kScales; ++s) {
        sums[s] =
            xsimd::fma(squares, xsimd::min(precisions * models.factors[s], max_precision), sums[s]);
      }
    }
    ScaleChoice best{0, __builtin_inff(), xsimd::reduce_add(energy), 0};
#pragma GCC unroll 8
    for (std::uint32_t s = 0; s < kScales; ++s) {
      const float cost = xsimd::reduce_add(sums[s]) + models.costs[s];
      best.scale += (cost < best.cost) * (s - best.scale);
      best.cost = smaller(best.cost, cost);
    }
    out[i] = best;
  }
  // Separate from the loop above, whose dependency chain would otherwise delay every trip count
  // here.
  for (std::size_t i = 0; i < rows.rows; ++i) {
    const float* row = rows.data + i * rows.stride;
    const auto coded_length = static_cast<float>(models.coded_lengths[out[i].scale]);
    Floats uncoded(0.0f), position = load(kLaneIndices);
    for (std::size_t j = 0; j < rows.cols; j += kStep, position += kStep) {
      uncoded = xsimd::select(position >= coded_length,
                              xsimd::fma(load(row + j), load(row + j), uncoded), uncoded);
    }
    out[i].uncoded_energy = xsimd::reduce_add(uncoded);
  }
}

void scale_columns(MatrixView<float> rows, const float* factors) {
  for (std::size_t i = 0; i < rows.rows; ++i) {
    float* const row = rows.data + i * rows.stride;
    for (std::size_t j = 0; j < rows.cols; j += kStep)
      store(row + j, load(row + j) * load(factors + j));
  }
}

void transpose_floats(MatrixView<const float> from, float* to, std::size_t to_stride) {
  transpose(from.data, from.stride, from.rows, from.cols, to, to_stride);
}

void postprocess_rows(const Postprocessing& shared, MatrixView<const float> rows, const float* mean,
                      float* const* out) {
  const Postprocessing settings =
      shared;  // A copy cannot alias the output, so it stays in registers.
  const auto compute_output = [&](const float* row, std::size_t j) {
    const Floats raw = load(row + j) + load(mean + j);
    Floats value = raw;
    if (settings.has_curve) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kKnots; ++i) {
        value = xsimd::fma(xsimd::max(settings.knots[i] - raw, Floats(0.0f)),
                           Floats(settings.weights[i]), value);
      }
    }
    if (settings.compander.bend != 0) {
      value *= xsimd::fma(xsimd::abs(value), Floats(settings.compander.bend),
                          Floats(settings.compander.slope));
    }
    return xsimd::min(xsimd::max(value, Floats(settings.range.lowest)),
                      Floats(settings.range.highest));
  };
  for (std::size_t i = 0; i < rows.rows; ++i) {
    if (i + kPrefetchRows < rows.rows) prefetch(out[i + kPrefetchRows], rows.cols);
    const float* row = rows.data + i * rows.stride;
    float* const to = out[i];
    std::size_t j = 0;
    for (; j + kStep <= rows.cols; j += kStep) store(to + j, compute_output(row, j));
    if (j < rows.cols) {
      float last[kStep];
      store(last, compute_output(row, j));
      __builtin_memcpy(to + j, last, (rows.cols - j) * sizeof(float));
    }
  }
}

}  // namespace

const CoefficientKernels CoefficientKernels::FEATPRESS_KERNEL_SET{
    {center_rows<float>},   {center_rows<std::uint8_t>},
    kernels::choose_scales, kernels::scale_columns,
    transpose_floats,       postprocess_rows};

}  // namespace featpress::kernels
