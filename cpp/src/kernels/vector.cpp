#include "kernels/vector.hpp"

#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

using Floats = Batch<float>;
constexpr std::size_t kStep = Floats::size;

float normalize(const float* values, std::size_t count, float target_norm, float* out,
                std::size_t out_count) {
  Floats squares(0.0F);
  for (std::size_t j = 0; j < count; j += kStep)
    squares = xsimd::fma(load(values + j), load(values + j), squares);
  const float scale = target_norm / __builtin_sqrtf(larger(xsimd::reduce_add(squares), 0x1p-120F));
  for (std::size_t j = 0; j < out_count; j += kStep)
    store(out + j, j < count ? load(values + j) * scale : Floats(0.0F));
  return scale;
}

void synthesize(const float* values, std::size_t count, float factor, const float* mean,
                float* out) {
  std::size_t j = 0;
  for (; j + kStep <= count; j += kStep) {
    const Floats scaled =
        xsimd::clip(load(values + j) * factor, Floats(-kMaxVectorValue), Floats(kMaxVectorValue));
    store(out + j, mean ? scaled + load(mean + j) : scaled);
  }
  for (; j < count; ++j) {
    out[j] = larger(smaller(values[j] * factor, kMaxVectorValue), -kMaxVectorValue) +
             (mean ? mean[j] : 0);
  }
}

void raise_values(const float* bounds, std::size_t count, float* values) {
  std::size_t j = 0;
  for (; j + kStep <= count; j += kStep)
    store(values + j, xsimd::max(load(values + j), load(bounds + j)));
  for (; j < count; ++j) values[j] = larger(values[j], bounds[j]);
}

void restore(const float* values, std::size_t count, double scale, const double* center,
             float* out) {
  for (std::size_t j = 0; j < count; ++j)
    out[j] = static_cast<float>(center[j] + scale * values[j]);
  std::size_t j = 0;
  for (; j + kStep <= count; j += kStep)
    store(out + j, xsimd::clip(load(out + j), Floats(-__FLT_MAX__), Floats(__FLT_MAX__)));
  for (; j < count; ++j) out[j] = larger(smaller(out[j], __FLT_MAX__), -__FLT_MAX__);
}

}  // namespace

const VectorKernels VectorKernels::FEATPRESS_KERNEL_SET{kernels::normalize, kernels::synthesize,
                                                        raise_values, kernels::restore};

}  // namespace featpress::kernels
