#include "kernels/spectral.hpp"

#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

using Doubles = Batch<double>;

// Four independent vectors cover the latency of a multiply-add, and three sets of them still fit
// in 16 registers.
constexpr std::size_t kVectors = 4;
constexpr std::size_t kStep = kLanes<double>;
constexpr std::size_t kWidth = kVectors * kStep;

void update_and_multiply(double* panels, std::size_t n, std::size_t size, const double* v,
                         const double* w, const double* next, double* product) {
  for (std::size_t first = 0; first < size; first += kWidth) {
    Doubles v_part[kVectors], w_part[kVectors], sums[kVectors];
    for (std::size_t j = 0; j < kVectors; ++j) {
      v_part[j] = load(v + first + j * kStep);
      w_part[j] = load(w + first + j * kStep);
      sums[j] = 0.0;
    }
    // A is symmetric, so A·next is a weighted sum of rows and needs no sums across lanes.
    double* row = panels + first * n;
    for (std::size_t i = 0; i < size; ++i, row += kWidth) {
      const Doubles v_i(-v[i]), w_i(-w[i]), weight(next[i]);
      for (std::size_t j = 0; j < kVectors; ++j) {
        const Doubles updated =
            xsimd::fma(v_i, w_part[j], xsimd::fma(w_i, v_part[j], load(row + j * kStep)));
        store(row + j * kStep, updated);
        sums[j] = xsimd::fma(weight, updated, sums[j]);
      }
    }
    for (std::size_t j = 0; j < kVectors; ++j) store(product + first + j * kStep, sums[j]);
  }
}

// Each pass applies one reflector and takes the panel's overlap with the next.
void reflect(double* panel, std::size_t n, const double* reflectors, std::size_t stride) {
  Doubles overlap[kVectors];
  for (auto& part : overlap) part = 0.0;
  for (std::size_t k = n; k >= 2; --k) {
    const double* v = reflectors + k * stride;
    const double* next = v - stride;
    Doubles sums[kVectors];
    for (auto& sum : sums) sum = 0.0;
    double* row = panel;
    for (std::size_t i = 0; i < k; ++i, row += kWidth) {
      const Doubles v_i(-v[i]), weight(next[i]);
      for (std::size_t j = 0; j < kVectors; ++j) {
        const Doubles updated = xsimd::fma(v_i, overlap[j], load(row + j * kStep));
        store(row + j * kStep, updated);
        sums[j] = xsimd::fma(weight, updated, sums[j]);
      }
    }
    for (std::size_t j = 0; j < kVectors; ++j) overlap[j] = sums[j];
  }
}

// The row that two successive rotations share stays in registers.
void rotate(double* panel, std::size_t last, const PlaneRotation* rotations, std::size_t count) {
  double* row = panel + last * kWidth;
  Doubles carried[kVectors];
  for (std::size_t j = 0; j < kVectors; ++j) carried[j] = load(row + j * kStep);
  for (std::size_t i = 0; i < count; ++i, row -= kWidth) {
    const Doubles cosine(rotations[i].cosine), sine(rotations[i].sine);
    for (std::size_t j = 0; j < kVectors; ++j) {
      const Doubles above = load(row - kWidth + j * kStep);
      store(row + j * kStep, xsimd::fma(cosine, carried[j], sine * above));
      carried[j] = xsimd::fnma(sine, carried[j], cosine * above);
    }
  }
  for (std::size_t j = 0; j < kVectors; ++j) store(row + j * kStep, carried[j]);
}

}  // namespace

const SpectralKernels SpectralKernels::FEATPRESS_KERNEL_SET{kWidth, kernels::update_and_multiply,
                                                            kernels::reflect, kernels::rotate};

}  // namespace featpress::kernels
