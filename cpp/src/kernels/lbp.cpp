#include "kernels/lbp.hpp"

#include "kernels/intrinsics.hpp"

namespace featpress::kernels {
namespace {

using Shorts = Batch<std::int16_t>;
using Ints = Batch<std::int32_t>;
using Doubles = Batch<double>;

// Vectors in flight, which share each tap's weights.
constexpr std::size_t kUnroll = 4;

template <class From, class To>
void convert(const From* __restrict pixels, std::size_t count, To* __restrict out) {
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<To>(pixels[i]);
}

void make_pairs(const std::uint8_t* __restrict pixels, std::size_t count,
                std::int32_t* __restrict out) {
  for (std::size_t i = 0; i + 1 < count; ++i) out[i] = pixels[i] | pixels[i + 1] << 16;
  out[count - 1] = pixels[count - 1];
}

// Shifts `signs` right and puts the sign bit of `value` on top.
template <class Signed, class Unsigned>
Batch<Unsigned> push_sign(Batch<Unsigned> signs, Batch<Signed> value) {
  constexpr auto kTop = static_cast<Unsigned>(Unsigned{1} << (8 * sizeof(Unsigned) - 1));
  return (signs >> 1) | (xsimd::bitwise_cast<Unsigned>(value) & Batch<Unsigned>(kTop));
}

// At radius 1 a diagonal neighbour, less the centre, is f²·(v + ρu), where v is the corner pixel
// less the centre, u is the same summed over the two pixels beside it, f = 0.70711 and
// ρ = (1 - f) / f. Since v is an integer, the sign is that of v + ⌊ρu⌋, and 16 bits of ρ give the
// same floor for every u that bytes can make.
constexpr std::int16_t kSideWeight = 27146;
static_assert([] {
  for (int u = 1; u <= 510; ++u) {
    if (u * kSideWeight / 65536 != u * 29289 / 70711 || u * kSideWeight % 65536 == 0) return false;
  }
  return true;
}());

void compare_8_1(const std::int16_t* centres, const LbpRun& run) {
  constexpr std::size_t kStep = kLanes<std::int16_t>;
  const std::ptrdiff_t pitch = run.pitch;
  std::uint32_t* const patterns = run.patterns;
  for (std::size_t i = 0, count = run.count; i < count; i += kStep) {
    const std::int16_t* at = centres + i;
    const Shorts centre = load(at);
    const Shorts sides[4] = {load(at + 1) - centre, load(at - pitch) - centre,
                             load(at - 1) - centre, load(at + pitch) - centre};
    const std::ptrdiff_t corners[4] = {1 - pitch, -1 - pitch, pitch - 1, pitch + 1};
    Batch<std::uint16_t> signs(0);
#pragma GCC unroll 4
    for (std::size_t side = 0; side < 4; ++side) {
      const Shorts beside = high_product(sides[side] + sides[(side + 1) % 4], Shorts(kSideWeight));
      signs = push_sign(push_sign(signs, sides[side]), load(at + corners[side]) - centre + beside);
    }
    std::uint16_t narrow[kStep];
    store(narrow, ~signs >> 8);
    convert(narrow, kStep, patterns + i);
  }
}

// A blend of four differences with 34-bit weights does not fit a lane, but its sign can be had a
// digit at a time: shifting a partial sum right floors it, which keeps "negative" exact.
void compare_pairs(const std::int32_t* centres, const LbpRun& run) {
  constexpr std::size_t kStep = kLanes<std::int32_t>;
  const auto shorts = [](Ints words) { return xsimd::bitwise_cast<std::int16_t>(words); };
  for (std::size_t i = 0; i < run.count; i += kUnroll * kStep) {
    Shorts centre[kUnroll];
    Batch<std::uint32_t> signs[kUnroll];
    for (std::size_t v = 0; v < kUnroll; ++v) {
      const Ints pair = load(centres + i + v * kStep);
      centre[v] = shorts((pair & Ints(0xFFFF)) | (pair << 16));
      signs[v] = 0;
    }
    for (const LbpTap* tap = run.taps; tap != run.taps + run.n_taps; ++tap) {
      const std::int32_t* upper = centres + i + tap->row * run.pitch + tap->col;
      if (tap->bottom == 0 && tap->right == 0) {
#pragma GCC unroll 4
        for (std::size_t v = 0; v < kUnroll; ++v) {
          const Shorts difference = shorts(load(upper + v * kStep)) - centre[v];
          signs[v] = push_sign(signs[v], xsimd::bitwise_cast<std::int32_t>(difference) << 16);
        }
        continue;
      }
      const std::int32_t* lower = tap->bottom == 0 ? upper : upper + run.pitch;
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kUnroll; ++v) {
        const Shorts top = shorts(load(upper + v * kStep)) - centre[v];
        const Shorts bottom = shorts(load(lower + v * kStep)) - centre[v];
        Ints sum(0);
#pragma GCC unroll 3
        for (std::size_t digit = 0; digit < 3; ++digit) {
          sum = add_pair_products(sum >> kLbpDigitBits, top, shorts(Ints(tap->top_digits[digit])));
          sum = add_pair_products(sum, bottom, shorts(Ints(tap->bottom_digits[digit])));
        }
        signs[v] = push_sign(signs[v], sum);
      }
    }
    for (std::size_t v = 0; v < kUnroll; ++v) {
      store(run.patterns + i + v * kStep, ~signs[v] >> static_cast<int>(32 - run.n_taps));
    }
  }
}

// Every step is exact for 16-bit integers. For floats, blending differences keeps flat areas at
// zero, and comparing two rounded products, with no FMA, keeps ties tied on every instruction set.
void compare_doubles(const double* centres, const LbpRun& run) {
  constexpr std::size_t kStep = kLanes<double>;
  for (std::size_t i = 0; i < run.count; i += kUnroll * kStep) {
    Doubles centre[kUnroll];
    Doubles pattern[kUnroll];
    for (std::size_t v = 0; v < kUnroll; ++v) {
      centre[v] = load(centres + i + v * kStep);
      pattern[v] = 0.0;
    }
    Doubles bit(1.0);
    for (const LbpTap* tap = run.taps; tap != run.taps + run.n_taps; ++tap, bit += bit) {
      const double* upper = centres + i + tap->row * run.pitch + tap->col;
      if (tap->bottom == 0 && tap->right == 0) {
#pragma GCC unroll 4
        for (std::size_t v = 0; v < kUnroll; ++v) {
          pattern[v] =
              xsimd::select(load(upper + v * kStep) >= centre[v], pattern[v] + bit, pattern[v]);
        }
        continue;
      }
      const double* lower = tap->bottom == 0 ? upper : upper + run.pitch;
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kUnroll; ++v) {
        const auto blend = [&](const double* row) {
          return (load(row + v * kStep) - centre[v]) * tap->left +
                 (load(row + v * kStep + 1) - centre[v]) * tap->right;
        };
        const auto is_set = blend(upper) * tap->top >= blend(lower) * -tap->bottom;
        pattern[v] = xsimd::select(is_set, pattern[v] + bit, pattern[v]);
      }
    }
    double wide[kUnroll * kStep];
    for (std::size_t v = 0; v < kUnroll; ++v) store(wide + v * kStep, pattern[v]);
    convert(wide, kUnroll * kStep, reinterpret_cast<std::int32_t*>(run.patterns + i));
  }
}

// Patterns as circles of `points` bits.
struct Circle {
  explicit Circle(const LbpRun& run)
      : points(static_cast<int>(run.n_taps)), all((1 << points) - 1) {}

  Ints rotate(Ints pattern) const { return ((pattern << 1) & all) | (pattern >> (points - 1)); }
  Ints wrap(Ints position) const { return position + ((position >> 31) & Ints(points)); }

  int points;
  Ints all;
};

// A pattern seen as one run of ones. For 00111000, `starts` is 00001000 and `stops` 01000000: the
// run begins at bit 3 and has 6 - 3 ones. A pattern with several runs has several starts.
struct RunOfOnes {
  RunOfOnes(const Circle& circle, Ints pattern) {
    const Ints before = circle.rotate(pattern);
    const Ints starts = pattern & ~before;
    const Ints stops = before & ~pattern;
    is_single = (starts & (starts - 1)) == Ints(0);
    first = position(starts);
    length = circle.wrap(position(stops) - first);
  }

  // A power of two's logarithm is its exponent as a float.
  static Ints position(Ints bit) {
    return (xsimd::bitwise_cast<std::int32_t>(xsimd::to_float(bit)) >> 23) - 127;
  }

  Ints::batch_bool_type is_single;
  Ints first, length;
};

template <Ints (*Code)(const Circle&, Ints)>
void map(const LbpRun& run) {
  const Circle circle(run);
  auto* patterns = reinterpret_cast<std::int32_t*>(run.patterns);
  for (std::size_t i = 0, count = run.count; i < count; i += kLanes<std::int32_t>) {
    store(patterns + i, Code(circle, load(patterns + i)));
  }
}

Ints ror_code(const Circle& circle, Ints pattern) {
  Ints smallest = pattern;
  for (int turn = 1; turn < circle.points; ++turn) {
    pattern = circle.rotate(pattern);
    smallest = xsimd::min(smallest, pattern);
  }
  return smallest;
}

Ints uniform_code(const Circle& circle, Ints pattern) {
  const RunOfOnes run(circle, pattern);
  const Ints ones = xsimd::select(pattern == circle.all, Ints(circle.points), run.length);
  return xsimd::select(run.is_single, ones, Ints(circle.points + 1));
}

Ints nri_uniform_code(const Circle& circle, Ints pattern) {
  const RunOfOnes run(circle, pattern);
  const int n_runs = circle.points * (circle.points - 1);
  Ints code = (run.length - 1) * circle.points + circle.wrap(-run.first) + 1;
  code = xsimd::select(pattern == Ints(0), Ints(0), code);
  code = xsimd::select(pattern == circle.all, Ints(n_runs + 1), code);
  return xsimd::select(run.is_single, code, Ints(n_runs + 2));
}

void tally_codes(const std::uint32_t* __restrict codes, const std::uint32_t* __restrict offsets,
                 std::size_t count, std::uint32_t* __restrict counts) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < count; ++i) ++counts[offsets[i] + codes[i]];
}

void weigh_counts(const std::uint32_t* __restrict counts, std::size_t count, float scale, bool root,
                  float* __restrict out) {
  if (root) {
    for (std::size_t i = 0; i < count; ++i)
      out[i] = __builtin_sqrtf(static_cast<float>(counts[i]) * scale);
  } else {
    for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<float>(counts[i]) * scale;
  }
}

}  // namespace

const LbpKernels LbpKernels::FEATPRESS_KERNEL_SET{convert<std::uint8_t, std::int16_t>,
                                                  compare_8_1,
                                                  make_pairs,
                                                  compare_pairs,
                                                  convert<std::uint16_t, double>,
                                                  convert<float, double>,
                                                  convert<double, double>,
                                                  compare_doubles,
                                                  map<ror_code>,
                                                  map<uniform_code>,
                                                  map<nri_uniform_code>,
                                                  tally_codes,
                                                  weigh_counts};

}  // namespace featpress::kernels
