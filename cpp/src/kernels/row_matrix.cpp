#include "kernels/row_matrix.hpp"

#include "kernels/intrinsics_index.hpp"

namespace featpress::kernels {
namespace {

using Ints = Batch<std::int32_t>;
using Floats = Batch<float>;

constexpr std::size_t kStep = Floats::size;

[[gnu::always_inline]] inline Floats load_entries(const float* from) { return load(from); }
[[gnu::always_inline]] inline Floats load_entries(const std::uint8_t* from) {
  return load_floats(from) - float{kZeroByte};
}

struct Output {
  const float *scales, *biases;
  float factor;
  float* values;

  [[gnu::always_inline]] void write(std::size_t row, Floats dots) const {
    const Floats products = dots * load(scales + row) * factor;
    store(values + row, biases ? products + load(biases + row) : products);
  }
};

/// Rounds the vector to integers up to Limit, and multiplies with add_products(sum, bytes, them).
template <class Integer, int Limit>
[[gnu::always_inline]] inline void multiply_rounded(const RowMatrix<std::uint8_t>& matrix,
                                                    const float* vector, Output output,
                                                    auto add_products) {
  constexpr std::size_t kWidth = kLanes<Integer>;
  const std::size_t stride = matrix.stride, length = (stride + kWidth - 1) / kWidth * kWidth;
  Floats magnitudes(1e-30f);
  for (std::size_t j = 0; j < stride; j += kStep)
    magnitudes = xsimd::max(magnitudes, xsimd::abs(load(vector + j)));
  const float unit = xsimd::reduce_max(magnitudes) / Limit;
  output.factor *= unit;
  alignas(64) Integer rounded[kMaxByteColumns];
  for (std::size_t j = 0; j < length; j += kStep)
    store_narrowed<Integer>(rounded + j, xsimd::nearbyint_as_int(load(vector + j) * (1 / unit)));

  // Starting from this cancels the offset of kZeroByte, modulo 2³².
  alignas(64) std::uint8_t zeros[ByteBatch::size];
  store(zeros, ByteBatch(kZeroByte));
  Ints start(0);
  for (std::size_t j = 0; j < length; j += kWidth)
    start = add_products(start, zeros, load(rounded + j));
  start = -start;

  for (std::size_t row = 0; row < matrix.rows; row += kStep) {
    Ints sums[kStep];
#pragma GCC unroll 16
    for (Ints& sum : sums) sum = start;
    const std::uint8_t* column = matrix.values + row * stride;
    for (std::size_t j = 0; j < length; j += kWidth, column += kWidth) {
      const Batch<Integer> values = load(rounded + j);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kStep; ++i) {
        // The next rows are contiguous, and are fetched in order at the rate these are read.
        if (i * kWidth % 64 == 0)
          __builtin_prefetch(matrix.values + (row + 2 * kStep) * stride + j * kStep + i * kWidth);
        sums[i] = add_products(sums[i], column + i * stride, values);
      }
    }
    output.write(row, sum_each(sums));
  }
}

void multiply(const RowMatrix<std::uint8_t>& matrix, const float* vector, float factor,
              const float* biases, [[maybe_unused]] bool approximate, float* out) {
  const Output output{matrix.scales, biases, factor, out};
#if defined(__AVX2__)
  if (approximate) {
    return multiply_rounded<std::int8_t, 64>(
        matrix, vector, output, [](Ints sum, const std::uint8_t* bytes, Batch<std::int8_t> values) {
          return add_byte_products(sum, load(bytes), values);
        });
  }
#endif
  multiply_rounded<std::int16_t, 8191>(
      matrix, vector, output, [](Ints sum, const std::uint8_t* bytes, Batch<std::int16_t> values) {
        return add_pair_products(sum, load_shorts(bytes), values);
      });
}

void multiply(const RowMatrix<float>& matrix, const float* vector, float factor,
              const float* biases, bool /*approximate*/, float* out) {
  const Output output{matrix.scales, biases, factor, out};
  for (std::size_t row = 0; row < matrix.rows; row += kStep) {
    Floats sums[kStep];
    for (Floats& sum : sums) sum = 0.0f;
    for (std::size_t j = 0; j < matrix.stride; j += kStep) {
      const Floats values = load(vector + j);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kStep; ++i)
        sums[i] = xsimd::fma(load(matrix.values + (row + i) * matrix.stride + j), values, sums[i]);
    }
    output.write(row, sum_each(sums));
  }
}

template <std::size_t Vectors, class T>
void multiply_columns(const RowMatrix<T>& matrix, const float* vector, std::size_t column,
                      float* out) {
  for (; column + Vectors * kStep <= matrix.stride; column += Vectors * kStep) {
    Floats sums[Vectors];
    for (Floats& sum : sums) sum = 0.0f;
    for (std::size_t row = 0; row < matrix.rows; ++row) {
      const Floats weight(vector[row] * matrix.scales[row]);
      const T* entries = matrix.values + row * matrix.stride + column;
#pragma GCC unroll 8
      for (std::size_t i = 0; i < Vectors; ++i)
        sums[i] = xsimd::fma(load_entries(entries + i * kStep), weight, sums[i]);
    }
    for (std::size_t i = 0; i < Vectors; ++i) store(out + column + i * kStep, sums[i]);
  }
  if constexpr (Vectors > 1) multiply_columns<Vectors / 2>(matrix, vector, column, out);
}

template <class T>
void multiply_transposed(const RowMatrix<T>& matrix, const float* vector, float* out) {
  multiply_columns<8>(matrix, vector, 0, out);
}

/// The sum of a · b over the pairs that get_factors(j) gives for each vector of `count` values.
[[gnu::always_inline]] inline float sum_products(std::size_t count, auto get_factors) {
  Floats sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
  const auto add = [&](Floats& sum, std::size_t j) {
    const auto [a, b] = get_factors(j);
    sum = xsimd::fma(a, b, sum);
  };
  std::size_t j = 0;
  for (; j + 4 * kStep <= count; j += 4 * kStep) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < 4; ++i) add(sums[i], j + i * kStep);
  }
  for (; j < count; j += kStep) add(sums[0], j);
  return xsimd::reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

struct Factors {
  Floats a, b;
};

template <class T>
float add_row(const RowMatrix<T>& matrix, std::size_t row, float factor, const float* vector,
              float* out) {
  const Floats weight(factor * matrix.scales[row]);
  const T* const entries = matrix.values + row * matrix.stride;
  return sum_products(matrix.stride, [=](std::size_t j) {
    const Floats sum = xsimd::fma(load_entries(entries + j), weight, load(vector + j));
    store(out + j, sum);
    return Factors{sum, sum};
  });
}

template <class T>
float dot_row(const RowMatrix<T>& matrix, std::size_t row, const float* vector) {
  const T* const entries = matrix.values + row * matrix.stride;
  return matrix.scales[row] * sum_products(matrix.stride, [=](std::size_t j) {
           return Factors{load_entries(entries + j), load(vector + j)};
         });
}

VectorProducts compute_products(const float* first, const float* second, std::size_t count) {
  constexpr std::size_t kVectors = 16 / kStep;
  Floats dots[kVectors], squares[kVectors];
  for (std::size_t i = 0; i < kVectors; ++i) dots[i] = squares[i] = 0.0f;
  for (std::size_t j = 0; j < count; j += 16) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kVectors; ++i) {
      const Floats values = load(second + j + i * kStep);
      dots[i] = xsimd::fma(load(first + j + i * kStep), values, dots[i]);
      squares[i] = xsimd::fma(values, values, squares[i]);
    }
  }
  for (std::size_t i = 1; i < kVectors; ++i) {
    dots[0] += dots[i];
    squares[0] += squares[i];
  }
  return {xsimd::reduce_add(dots[0]), xsimd::reduce_add(squares[0])};
}

}  // namespace

const RowMatrixKernels RowMatrixKernels::FEATPRESS_KERNEL_SET{
    {kernels::multiply, kernels::multiply_transposed, kernels::add_row, kernels::dot_row},
    {kernels::multiply, kernels::multiply_transposed, kernels::add_row, kernels::dot_row},
    kernels::compute_products};

}  // namespace featpress::kernels
