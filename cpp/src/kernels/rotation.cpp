#include "kernels/rotation.hpp"

#include "kernels/hadamard.hpp"
#include "kernels/rotation_lanes.hpp"

namespace featpress::kernels {
namespace {

/// A step's last butterfly. Its angle is just off 45°, from the triangle 20, 21, 29. At 45° every
/// entry of the matrix would lie on a coarse lattice, so that with few components some columns
/// would be zero or equal.
template <class T, std::size_t Radix>
struct Tilt {
  /// The factor that makes a step orthogonal. It is applied with the signs.
  static constexpr double kScale = 1.4142135623730951 / (Radix == 16 ? 16 : 8) * 21 / 29;

  [[gnu::always_inline]] void operator()(Batch<T>& a, Batch<T>& b) const {
    const Batch<T> cotangent(static_cast<T>(20.0 / 21)), first = xsimd::fma(a, cotangent, b);
    b = xsimd::fnma(b, cotangent, a);
    a = first;
  }
};

/// Memory to fetch while a tile is being rotated, a few lines for each step.
struct Lookahead {
  const char* next = nullptr;
  const char* end = nullptr;

  template <class T>
  Lookahead(MatrixView<T> matrix, std::size_t row, std::size_t rows) {
    if (row >= matrix.rows || matrix.stride != matrix.cols) return;
    next = reinterpret_cast<const char*>(matrix.data + row * matrix.cols);
    end = next + smaller(rows, matrix.rows - row) * matrix.cols * sizeof(T);
  }

  template <std::size_t Lines>
  [[gnu::always_inline]] void advance() {
    if (end - next < static_cast<std::ptrdiff_t>(64 * Lines)) return;
    for (std::size_t i = 0; i < Lines; ++i, next += 64) __builtin_prefetch(next);
  }
};

// A step's rows are independent, so they hide each other's latency.
template <bool Forward, std::size_t Radix, class T>
void rotate(const Rotation& rotation, Tile<T> tile, Lookahead input, Lookahead output) {
  constexpr std::size_t kLines = sizeof(T) * Radix / 8 - Radix / 8;
  const std::size_t steps = rotation.steps;
  for (std::size_t i = 0; i < steps; ++i) {
    const std::size_t step = Forward ? i : steps - 1 - i;
    const std::uint32_t* starts = rotation.starts + step * Radix;
    const std::uint16_t* signs = rotation.signs + step * Radix;
    T* row = tile.data;
    for (std::size_t r = 0; r < tile.rows; ++r, row += tile.stride) {
      input.advance<kLines>();
      output.advance<kLines>();
      mix_pieces<T, Radix>(
          [&](std::size_t piece, std::size_t lane) {
            const Batch<T> values = load(row + starts[piece] + lane);
            return Forward ? flip_signs<Tilt<T, Radix>>(values, signs + piece, lane) : values;
          },
          [&](std::size_t piece, std::size_t lane, Batch<T> values) {
            store(row + starts[piece] + lane,
                  Forward ? values : flip_signs<Tilt<T, Radix>>(values, signs + piece, lane));
          },
          Tilt<T, Radix>{});
    }
  }
}

template <bool Forward, class T>
void rotate(const Rotation& rotation, Tile<T> tile, Lookahead input, Lookahead output) {
  if (rotation.radix == 16) return rotate<Forward, 16>(rotation, tile, input, output);
  rotate<Forward, 4>(rotation, tile, input, output);
}

/// Copies at least a vector's worth, and passes each vector through `visit`.
template <class T, class Visit>
[[gnu::always_inline]] inline void copy(const T* from, const T* scales, std::size_t count, T* to,
                                        Visit&& visit) {
  const std::size_t last = count - kLanes<T>;
  if (scales) {
    for (std::size_t i = 0; i < last; i += kLanes<T>) {
      store(to + i, visit(load(from + i) * load(scales + i)));
    }
    store(to + last, visit(load(from + last) * load(scales + last)));
  } else {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < last; i += kLanes<T>) store(to + i, visit(load(from + i)));
    store(to + last, visit(load(from + last)));
  }
}

/// Copies fewer values than a piece has.
template <class T>
[[gnu::always_inline]] inline void copy_few(const T* from, std::size_t count, T* to) {
#pragma GCC unroll 4
  for (std::size_t size = kPiece / 2; size > 0; size /= 2) {
    if (!(count & size)) continue;
    __builtin_memcpy(to, from, size * sizeof(T));
    from += size;
    to += size;
  }
}

// With 32 registers a whole step of one row stays in registers, and memory bounds the rotation.
template <class T>
constexpr std::size_t kLaneRows = kRegisters == 16 ? kLanes<T> : 1;

/// Projects rows [first, first + kLanes<T>) of `x` with one row per lane.
template <std::size_t Radix, class T>
[[gnu::noinline]] void forward_lanes(const Rotation& rotation, const T* scales,
                                     MatrixView<const T> x, MatrixView<T> y, std::size_t first,
                                     T* tile, FiniteChecker<T>& checker) {
  constexpr std::size_t kWidth = kLanes<T>;
  load_lanes(x.data + first * x.stride, x.stride, rotation.length, scales, tile);
  Lookahead input(x, first + kWidth, kWidth);
  Lookahead output(y, first, kWidth);
  for (std::size_t i = 0; i < rotation.steps * Radix; i += Radix) {
    rotate_lanes_once<Radix, Tilt<T, Radix>>(
        rotation.starts + i, rotation.signs + i, tile, [&] { output.advance<1>(); },
        [&] { input.advance<3>(); });
  }
  FiniteChecker<T> local_checker = checker;  // A copy cannot alias the output.
  for (std::size_t column = 0; column < rotation.n_components; column += kPiece) {
    const T* piece = tile + rotation.sampled[column / kPiece] * kWidth;
    const std::size_t count = smaller(kPiece, rotation.n_components - column);
    for (std::size_t i = 0; i < count; ++i) local_checker(load(piece + i * kWidth));
    store_lanes(piece, count, y.data + first * y.stride + column, y.stride);
  }
  checker = local_checker;
}

template <class T>
bool forward(const Rotation& rotation, const T* scales, MatrixView<const T> x, MatrixView<T> y,
             Tile<T> tile) {
  const std::size_t pieces = rotation.n_components / kPiece, rest = rotation.n_components % kPiece;
  const std::uint32_t* sampled = rotation.sampled;
  FiniteChecker<T> checker;
  std::size_t first = 0;
  if constexpr (kLaneRows<T> > 1) {
    const auto kernel = rotation.radix == 16 ? forward_lanes<16, T> : forward_lanes<4, T>;
    for (; tile.rows >= kLanes<T> && first + kLanes<T> <= x.rows; first += kLanes<T>)
      kernel(rotation, scales, x, y, first, tile.data, checker);
  }
  for (; first < x.rows; first += tile.rows) {
    tile.rows = smaller(tile.rows, x.rows - first);
    for (std::size_t r = 0; r < tile.rows; ++r) {
      copy(x.data + (first + r) * x.stride, scales, rotation.length, tile.data + r * tile.stride,
           [](Batch<T> values) { return values; });
    }
    rotate<true>(rotation, tile, {x, first + tile.rows, tile.rows}, {y, first, tile.rows});
    for (std::size_t r = 0; r < tile.rows; ++r) {
      const T* row = tile.data + r * tile.stride;
      T* out = y.data + (first + r) * y.stride;
      for (std::size_t piece = 0; piece < pieces; ++piece, out += kPiece) {
        const T* from = row + sampled[piece];
        for (std::size_t i = 0; i < kPiece; i += kLanes<T>) store(out + i, checker(load(from + i)));
      }
      if (rest) {
        copy_few(row + sampled[pieces], rest, out);
        const T* whole = row + smaller<std::size_t>(sampled[pieces], rotation.length - kPiece);
        for (std::size_t i = 0; i < kPiece; i += kLanes<T>) checker(load(whole + i));
      }
    }
  }
  return checker.all_finite();
}

template <class T>
bool adjoint(const Rotation& rotation, const T* scales, MatrixView<const T> y, MatrixView<T> x,
             Tile<T> tile) {
  const std::size_t pieces = rotation.n_components / kPiece, rest = rotation.n_components % kPiece;
  const std::uint32_t* sampled = rotation.sampled;
  FiniteChecker<T> checker;
  for (std::size_t first = 0; first < y.rows; first += tile.rows) {
    tile.rows = smaller(tile.rows, y.rows - first);
    __builtin_memset(tile.data, 0, tile.rows * tile.stride * sizeof(T));
    for (std::size_t r = 0; r < tile.rows; ++r) {
      T* row = tile.data + r * tile.stride;
      const T* in = y.data + (first + r) * y.stride;
      for (std::size_t piece = 0; piece < pieces; ++piece, in += kPiece) {
        T* to = row + sampled[piece];
        for (std::size_t i = 0; i < kPiece; i += kLanes<T>) store(to + i, load(in + i));
      }
      if (rest) copy_few(in, rest, row + sampled[pieces]);
    }
    rotate<false>(rotation, tile, {y, first + tile.rows, tile.rows}, {x, first, tile.rows});
    for (std::size_t r = 0; r < tile.rows; ++r) {
      copy<T>(tile.data + r * tile.stride, scales, rotation.length, x.data + (first + r) * x.stride,
              checker);
    }
  }
  return checker.all_finite();
}

template <class T>
constexpr RotationCalls<T> kCalls{forward<T>, adjoint<T>, kLaneRows<T>};

}  // namespace

const RotationKernels RotationKernels::FEATPRESS_KERNEL_SET{kCalls<float>, kCalls<double>};

}  // namespace featpress::kernels
