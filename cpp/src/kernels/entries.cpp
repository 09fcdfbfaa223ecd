#include "kernels/entries.hpp"

#include <type_traits>

#include "kernels/intrinsics.hpp"
#include "kernels/product.hpp"

namespace featpress::kernels {
namespace {

template <class T, class Bin>
void scatter_bins(const Bin* bins, const T* values, std::size_t count, T* dense) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < count; ++i) dense[bins[i]] += values[i];
}

template <class T>
void scatter(Entries<T> entries, T* dense) {
  const auto [bins, wide, values, count] = entries;
  if (wide) return scatter_bins(static_cast<const std::uint64_t*>(bins), values, count, dense);
  scatter_bins(static_cast<const std::uint32_t*>(bins), values, count, dense);
}

constexpr std::size_t kPanelVectors = kPanelWidth<float> / kLanes<float>;
// Eight sums hide the latency of two FMA pipes.
constexpr std::size_t kHeldPanels = 8 / kPanelVectors;

/// `Count` panels' worth of sums, in registers.
template <class T, std::size_t Count>
struct Sums {
  static constexpr std::size_t kVectors = Count * kPanelVectors;
  Batch<T> vectors[kVectors];

  [[gnu::always_inline]] void for_each(auto body) {
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) body(vectors[v], v * kLanes<T>);
  }

  [[gnu::always_inline]] void add(T value, const T* row, std::size_t panel_size) {
    for_each([&](Batch<T>& sum, std::size_t j) {
      const T* weights = row + j / kPanelWidth<T> * panel_size + j % kPanelWidth<T>;
      sum = xsimd::fma(Batch<T>(value), load(weights), sum);
    });
  }

  /// Replaces at most `width` values, or adds to them.
  [[gnu::always_inline]] void write(T* out, std::size_t width, bool accumulate) {
    for_each([&](Batch<T> sum, std::size_t j) {
      if (j + kLanes<T> <= width) return store(out + j, accumulate ? load(out + j) + sum : sum);
      T lanes[kLanes<T>];
      store(lanes, sum);
      for (const T* lane = lanes; j < width; ++j, ++lane)
        out[j] = accumulate ? out[j] + *lane : *lane;
    });
  }
};

/// Calls body(sums, col) on zeroed sums for as many columns at a time as registers hold.
template <class T, std::size_t Count = kHeldPanels>
void for_column_blocks(std::size_t cols, auto body, std::size_t col = 0) {
  for (; col + (Count - 1) * kPanelWidth<T> < cols; col += Count * kPanelWidth<T>)
    body(Sums<T, Count>{}, col);
  if constexpr (Count > 1) for_column_blocks<T, Count - 1>(cols, body, col);
}

template <class T, class Bin>
void add_terms(Panels<T> matrix, const Bin* bins, const T* values, std::size_t count, T* totals) {
  for_column_blocks<T>(matrix.cols, [=](auto sums, std::size_t col) {
    const T* block = matrix.data + col * matrix.rows;
    for (std::size_t i = 0; i < count; ++i) {
      sums.add(values[i], block + std::size_t{bins[i]} * kPanelWidth<T>,
               matrix.rows * kPanelWidth<T>);
    }
    sums.write(totals + col, kHeldPanels * kPanelWidth<T>, true);
  });
}

template <class T>
void add_rows(Panels<T> matrix, Entries<T> entries, T* totals) {
  const auto [bins, wide, values, count] = entries;
  if (wide)
    return add_terms(matrix, static_cast<const std::uint64_t*>(bins), values, count, totals);
  add_terms(matrix, static_cast<const std::uint32_t*>(bins), values, count, totals);
}

// A strip of 64 matrix rows stays in the L1 cache while a tile of inputs passes over it.
constexpr std::size_t kStrip = 64, kTileRows = 96;

/// A bit for each non-zero among at most kStrip values.
template <class T>
std::uint64_t nonzeros_of(const T* values, std::size_t count) {
  std::uint64_t bits = 0;
  const auto whole = [&](std::size_t i) { bits |= bits_of(load(values + i) != T{0}) << i; };
  if (count >= kStrip) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kStrip; i += kLanes<T>) whole(i);
    return bits;
  }
  std::size_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) whole(i);
  for (; i < count; ++i) bits |= std::uint64_t{values[i] != 0} << i;
  return bits;
}

/// y = x · (the matrix's rows from k), or with k > 0, y += that. x is at most a tile by a depth
/// block.
template <class T>
void multiply_tile(Panels<T> matrix, std::size_t k, MatrixView<const T> x, MatrixView<T> y) {
  std::uint64_t nonzeros[kDepthBlock / kStrip][kTileRows];
  for (std::size_t r = 0; r < x.rows; ++r) {
    for (std::size_t i = 0; i < x.cols; i += kStrip)
      nonzeros[i / kStrip][r] = nonzeros_of(x.data + r * x.stride + i, x.cols - i);
  }
  for_column_blocks<T>(y.cols, [&, matrix, x, y]<class Held>(Held, std::size_t col) {
    alignas(64) T partial[kTileRows][Held::kVectors * kLanes<T>];
    for (std::size_t i = 0; i < x.cols; i += kStrip) {
      const T* strip = matrix.data + col * matrix.rows + (k + i) * kPanelWidth<T>;
      for (std::size_t r = 0; r < x.rows; ++r) {
        const T* values = x.data + r * x.stride + i;
        Held sums;
        sums.for_each([&](Batch<T>& sum, std::size_t j) {
          sum = i > 0 ? load(partial[r] + j) : Batch<T>(0);
        });
        for (std::uint64_t bits = nonzeros[i / kStrip][r]; bits; bits &= bits - 1) {
          const auto bin = static_cast<std::size_t>(__builtin_ctzll(bits));
          sums.add(values[bin], strip + bin * kPanelWidth<T>, matrix.rows * kPanelWidth<T>);
        }
        if (i + kStrip < x.cols) {
          sums.for_each([&](Batch<T> sum, std::size_t j) { store(partial[r] + j, sum); });
        } else {
          sums.write(y.data + r * y.stride + col, y.cols - col, k > 0);
        }
      }
    }
  });
}

template <class T>
void multiply_sparse(Panels<T> matrix, MatrixView<const T> x, MatrixView<T> y) {
  for (std::size_t first = 0; first < x.rows; first += kTileRows) {
    const std::size_t rows = smaller(kTileRows, x.rows - first);
    const T* tile = x.data + first * x.stride;
    for (std::size_t k = 0; k < x.cols; k += kDepthBlock) {
      multiply_tile<T>(matrix, k, {tile + k, rows, smaller(kDepthBlock, x.cols - k), x.stride},
                       {y.data + first * y.stride, rows, y.cols, y.stride});
    }
  }
}

template <class T>
bool all_finite(MatrixView<const T> values) {
  FiniteChecker<T> watch;
  for (std::size_t r = 0; r < values.rows; ++r) {
    const T* row = values.data + r * values.stride;
    if (values.cols < kLanes<T>) {
      for (std::size_t i = 0; i < values.cols; ++i) watch(Batch<T>(row[i]));
    } else {
      for (std::size_t i = 0; i + kLanes<T> < values.cols; i += kLanes<T>) watch(load(row + i));
      watch(load(row + values.cols - kLanes<T>));
    }
  }
  return watch.all_finite();
}

template <class Integer>
bool all_below(const Integer* from, std::size_t count, std::uint64_t bound) {
  using Unsigned = std::make_unsigned_t<Integer>;
  // Read as unsigned, a negative number is larger than any other.
  constexpr Unsigned kHighest = static_cast<Unsigned>(-1) >> std::is_signed_v<Integer>;
  Unsigned highest = 0;
  for (std::size_t i = 0; i < count; ++i) highest = larger(highest, static_cast<Unsigned>(from[i]));
  return highest <= kHighest && highest < bound;
}

template <class Integer, class T>
void convert(const Integer* __restrict from, std::size_t count, T* __restrict to) {
  std::size_t i = 0;
  // The compiler would widen bytes in two rounds of shuffles.
  if constexpr (sizeof(Integer) == 1 && sizeof(T) == 4 && kLanes<T> > 4) {
#pragma GCC unroll 4
    for (; i + kLanes<T> <= count; i += kLanes<T>) store(to + i, load_floats(from + i));
  }
  for (; i < count; ++i) to[i] = static_cast<T>(from[i]);
}

template <class T>
constexpr EntryCalls<T> kEntryCalls{scatter<T>, add_rows<T>, multiply_sparse<T>, all_finite<T>};

template <class Integer>
constexpr IntegerCalls<Integer> kIntegerCalls{all_below<Integer>, convert<Integer, float>,
                                              convert<Integer, double>};

}  // namespace

const EntryKernels EntryKernels::FEATPRESS_KERNEL_SET{
    kEntryCalls<float>,           kEntryCalls<double>,          kIntegerCalls<std::uint8_t>,
    kIntegerCalls<std::uint16_t>, kIntegerCalls<std::uint32_t>, kIntegerCalls<std::uint64_t>,
    kIntegerCalls<std::int32_t>,  kIntegerCalls<std::int64_t>};

}  // namespace featpress::kernels
