#include "kernels/moments.hpp"

#include "kernels/intrinsics.hpp"
#include "kernels/simd.hpp"

namespace featpress::kernels {
namespace {

using Floats = Batch<float>;
using Pairs = Batch<std::int32_t>;

constexpr std::size_t kStep = kLanes<float>;
constexpr std::size_t kWidth = 2 * kStep;
// A tile of kTileRows by two vectors keeps its sums in half of the registers.
constexpr std::size_t kTileRows = kRegisters / 4;

Floats add_products(Floats sum, Floats a, Floats b) { return xsimd::fma(a, b, sum); }
Pairs add_products(Pairs sum, Pairs a, Pairs b) {
  return add_pair_products(sum, xsimd::bitwise_cast<std::int16_t>(a),
                           xsimd::bitwise_cast<std::int16_t>(b));
}

// The rows are scattered, so the hardware cannot tell which comes next. About 4 kB in flight
// covers the latency of memory.
template <class T>
class RowPrefetcher {
 public:
  RowPrefetcher(const T* const* rows, std::size_t count, std::size_t n_features)
      : next_(rows), end_(rows + count), n_features_(n_features) {
    for (std::size_t bytes = 0; bytes < 4096; bytes += 64 + n_features * sizeof(T)) advance();
  }

  [[gnu::always_inline]] void advance() {
    if (next_ == end_) return;
    const T* row = *next_++;
    for (std::size_t j = 0; j < n_features_; j += 64 / sizeof(T)) __builtin_prefetch(row + j);
    __builtin_prefetch(row + n_features_ - 1);
  }

 private:
  const T* const* next_;
  const T* const* end_;
  std::size_t n_features_;
};

// The words of one line from column j on: a vector of them, or a single one.
Floats centred_vector(const float* const* line, const float* centre, std::size_t j) {
  return load(line[0] + j) - load(centre + j);
}
float centred_word(const float* const* line, const float* centre, std::size_t j) {
  return line[0][j] - centre[j];
}
Pairs centred_vector(const std::uint8_t* const* line, const std::uint8_t* centre, std::size_t j) {
  const Pairs middle = load_widened(centre + j);
  return ((load_widened(line[0] + j) - middle) & Pairs(0xffff)) |
         (load_widened(line[1] + j) - middle) << 16;
}
std::int32_t centred_word(const std::uint8_t* const* line, const std::uint8_t* centre,
                          std::size_t j) {
  return ((line[0][j] - centre[j]) & 0xffff) | (line[1][j] - centre[j]) << 16;
}

template <class T>
void pack_centred(const T* const* rows, std::size_t lines, std::size_t n_features, const T* centre,
                  typename RowKernels<T>::Word* block, std::size_t panel_stride) {
  constexpr std::size_t kRows = RowKernels<T>::kRowsPerLine;
  RowPrefetcher<T> prefetcher(rows, lines * kRows, n_features);
  for (std::size_t i = 0; i < lines; ++i, block += kWidth) {
    const T* line[kRows];
    for (const T*& row : line) {
      row = *rows++;
      prefetcher.advance();
    }
    auto* panel = block;
    std::size_t j = 0;
    for (; j + kWidth <= n_features; j += kWidth, panel += panel_stride) {
      store(panel, centred_vector(line, centre, j));
      store(panel + kStep, centred_vector(line, centre, j + kStep));
    }
    if (j + kStep <= n_features) {
      store(panel, centred_vector(line, centre, j));
      j += kStep;
    }
    for (; j < n_features; ++j) panel[j % kWidth] = centred_word(line, centre, j);
  }
}

template <class Word>
Word add_column_sums(const Word* panel, std::size_t lines, double* sums) {
  const Batch<Word> ones(std::is_integral_v<Word> ? 0x10001 : 1);
  Batch<Word> totals[2] = {Word{0}, Word{0}}, largest[2] = {Word{0}, Word{0}};
  for (std::size_t i = 0; i < lines; ++i, panel += kWidth) {
    for (std::size_t v = 0; v < 2; ++v) {
      const Batch<Word> values = load(panel + v * kStep);
      totals[v] = add_products(totals[v], values, ones);
      if constexpr (!std::is_integral_v<Word>) {
        largest[v] = xsimd::max(largest[v], xsimd::abs(values));
      }
    }
  }
  Word stored[kWidth];
  store(stored, totals[0]);
  store(stored + kStep, totals[1]);
  for (std::size_t j = 0; j < kWidth; ++j) sums[j] += stored[j];
  return xsimd::reduce_max(xsimd::max(largest[0], largest[1]));
}

template <std::size_t Vectors, class Word>
void add_tile(const Word* left, const Word* right, std::size_t lines, double weight,
              double* scatter, std::size_t stride) {
  Batch<Word> sums[kTileRows][Vectors];
  for (auto& row : sums) {
    for (auto& sum : row) sum = Word{0};
  }
  for (std::size_t i = 0; i < lines; ++i, left += kWidth, right += kWidth) {
    Batch<Word> values[Vectors];
    for (std::size_t v = 0; v < Vectors; ++v) values[v] = load(right + v * kStep);
#pragma GCC unroll 8
    for (std::size_t r = 0; r < kTileRows; ++r) {
      const Batch<Word> factor(left[r]);
      for (std::size_t v = 0; v < Vectors; ++v) {
        sums[r][v] = add_products(sums[r][v], factor, values[v]);
      }
    }
  }
  Word stored[kTileRows][Vectors * kStep];
#pragma GCC unroll 8
  for (std::size_t r = 0; r < kTileRows; ++r) {
    for (std::size_t v = 0; v < Vectors; ++v) store(stored[r] + v * kStep, sums[r][v]);
  }
  for (std::size_t r = 0; r < kTileRows; ++r, scatter += stride) {
    for (std::size_t j = 0; j < Vectors * kStep; ++j) scatter[j] += weight * stored[r][j];
  }
}

template <class Word>
void add_scatter(const Word* block, std::size_t lines, std::size_t n_features,
                 std::size_t panel_stride, double weight, double* scatter, std::size_t stride) {
  for (std::size_t column = 0; column < n_features; column += kWidth) {
    const Word* right = block + column / kWidth * panel_stride;
    for (std::size_t row = column; row < n_features; row += kTileRows) {
      const Word* left = block + row / kWidth * panel_stride + row % kWidth;
      double* corner = scatter + row * stride + column;
      if (row + kTileRows <= column + kStep) {
        add_tile<1>(left, right, lines, weight, corner, stride);
      } else {
        add_tile<2>(left, right, lines, weight, corner, stride);
      }
    }
  }
}

template <class T>
void coordinates(const T* const* rows, std::size_t count, std::size_t n_features,
                 const float* centre, const float* const* directions, float* out) {
  RowPrefetcher<T> prefetcher(rows, count, n_features);
  for (std::size_t i = 0; i < count; ++i) {
    prefetcher.advance();
    const T* row = rows[i];
    const float* direction = directions[i];
    const auto add = [&](std::size_t j, Floats sum) {
      return xsimd::fma(load_floats(row + j) - load(centre + j), load(direction + j), sum);
    };
    Floats even(0.0f), odd(0.0f);
    std::size_t j = 0;
    for (; j + kWidth <= n_features; j += kWidth) {
      even = add(j, even);
      odd = add(j + kStep, odd);
    }
    if (j + kStep <= n_features) {
      even = add(j, even);
      j += kStep;
    }
    float total = xsimd::reduce_add(even + odd);
    for (; j < n_features; ++j) total += (static_cast<float>(row[j]) - centre[j]) * direction[j];
    out[i] = total;
  }
}

template <class T, class Word = typename RowKernels<T>::Word>
constexpr RowKernels<T> kRowKernels{pack_centred<T>, add_column_sums<Word>, add_scatter<Word>,
                                    coordinates<T>};

}  // namespace

const MomentKernels MomentKernels::FEATPRESS_KERNEL_SET{kWidth, kRowKernels<float>,
                                                        kRowKernels<std::uint8_t>};

}  // namespace featpress::kernels
