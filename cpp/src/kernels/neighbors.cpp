#include "kernels/neighbors.hpp"

#include "kernels/intrinsics.hpp"

namespace featpress::kernels {
namespace {

using Floats = Batch<float>;
using Doubles = Batch<double>;
using Words = Batch<std::int32_t>;

constexpr std::size_t kStep = kLanes<float>;
constexpr std::size_t kVectors = kRegisters / 8;
constexpr std::size_t kWidth = kVectors * kStep;
constexpr float kInfinity = __builtin_inff();

constexpr std::size_t kNoSegments = std::size_t{1} << 60;

// An accumulator type. Its sums are converted to float after each segment of kSegmentWords words.
struct IntegerSums {
  using Sum = Words;
  static constexpr std::size_t kValuesPerWord = kIntegersPerWord, kSegmentWords = kNoSegments;
  static constexpr std::int32_t kMaxLevel = kValuesPerWord == 4 ? 127 : 32767;
  // Byte rows are stored plus 128, because VNNI needs one unsigned operand.
  static constexpr std::int32_t kRowOffset = kValuesPerWord == 4 ? 128 : 0;

  static Sum add(Sum sum, Words row, Words query) { return add_word_products(sum, row, query); }
  static Sum negate(Sum sum) { return -sum; }
  static Floats finish(Sum sum) { return xsimd::to_float(sum); }
};

// Bytes on AVX2, at twice the speed of int16. Each half of a lane sums its own two bytes of every
// word in 16 bits. It may wrap around on the way, but its total over a segment must fit.
struct ShortSums {
  using Sum = Words;
  static constexpr std::size_t kValuesPerWord = 4, kSegmentWords = 32;
  // Two products then stay below the instruction's saturation: 2 · (90 + 90) · 90 < 2¹⁵.
  static constexpr std::int32_t kMaxLevel = 90, kRowOffset = kMaxLevel;
  // Rounding 64 values adds at most 4 to their norm, and by Cauchy-Schwarz a total is at most
  // (177 + 4)² < 2¹⁵.
  static constexpr float kMaxHalfNorm = 177;

  static Sum add(Sum sum, Words row, Words query) { return add_small_products(sum, row, query); }
  static Sum negate(Sum sum) {
    return xsimd::bitwise_cast<std::int32_t>(-xsimd::bitwise_cast<std::int16_t>(sum));
  }
  static Floats finish(Sum sum) { return xsimd::to_float(add_halves(sum)); }
};

struct FloatSums {
  using Sum = Floats;
  static constexpr std::size_t kSegmentWords = kNoSegments;
  static constexpr std::int32_t kRowOffset = 0;

  static Sum add(Sum sum, Words row, Words query) {
    return xsimd::fma(xsimd::bitwise_cast<float>(row), xsimd::bitwise_cast<float>(query), sum);
  }
  static Sum negate(Sum sum) { return -sum; }
  static Floats finish(Sum sum) { return sum; }
};

// Scores `n_words` words of the panel and of the block, from `first_word` on. The segments before
// the last leave their dot products in `scores`. Copies of the arguments cannot alias the output.
template <class Sums, std::size_t Count, bool IsFirst, bool IsLast>
[[gnu::noinline]] void score_segment(const QueryPanel panel, const RowBlock block,
                                     std::size_t first_word, std::size_t n_words, float* scores,
                                     float* minima) {
  using Sum = typename Sums::Sum;
  const std::size_t stride = block.stride;
  const std::int32_t* const panel_words = panel.words + first_word * kWidth;
  // Cancels what the rows' offset will add.
  Sum starts[Count];
  for (std::size_t v = 0; v < Count; ++v) {
    const Words offsets(static_cast<std::int32_t>(0x01010101U * Sums::kRowOffset));
    Sum sum(0);
    for (std::size_t word = 0; Sums::kRowOffset != 0 && word < n_words; ++word)
      sum = Sums::add(sum, offsets, load(panel_words + word * kWidth + v * kStep));
    starts[v] = Sums::negate(sum);
  }

  for (std::size_t first = 0; first < block.n_tiles * kNeighborTile; first += kNeighborTile) {
    Sum sums[kNeighborTile][Count];
#pragma GCC unroll 6
    for (auto& row : sums) {
#pragma GCC unroll 4
      for (std::size_t v = 0; v < Count; ++v) row[v] = starts[v];
    }
    const std::int32_t* rows = block.words + first * stride + first_word;
    const std::int32_t* const end = rows + n_words;
    const std::int32_t* words = panel_words;
    do {
      Words queries[Count];
#pragma GCC unroll 4
      for (std::size_t v = 0; v < Count; ++v) queries[v] = load(words + v * kStep);
#pragma GCC unroll 6
      for (std::size_t r = 0; r < kNeighborTile; ++r) {
        const Words row(rows[r * stride]);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Count; ++v) sums[r][v] = Sums::add(sums[r][v], row, queries[v]);
      }
      words += kWidth;
    } while (++rows != end);

    Floats lowest[Count];
#pragma GCC unroll 6
    for (std::size_t r = 0; r < kNeighborTile; ++r) {
      const Floats weight(block.weights[first + r]), bias(block.biases[first + r]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < Count; ++v) {
        float* const out = scores + (first + r) * kWidth + v * kStep;
        Floats value = Sums::finish(sums[r][v]);
        if constexpr (!IsFirst) value += load(out);
        if constexpr (IsLast) {
          value = xsimd::fma(value * load(panel.scales + v * kStep), weight, bias);
          lowest[v] = r == 0 ? value : xsimd::min(lowest[v], value);
        }
        store(out, value);
      }
    }
    for (std::size_t v = 0; IsLast && v < Count; ++v) store(minima + v * kStep, lowest[v]);
    for (std::size_t v = Count; IsLast && v < kVectors; ++v) {
      for (std::size_t r = 0; r < kNeighborTile; ++r)
        store(scores + (first + r) * kWidth + v * kStep, Floats(kInfinity));
      store(minima + v * kStep, Floats(kInfinity));
    }
    minima += kWidth;
  }
}

template <class Sums, std::size_t Count = kVectors>
void score(const QueryPanel& panel, const RowBlock& block, float* scores, float* minima) {
  if (Count > 1 && panel.n_queries <= kStep) return score<Sums, 1>(panel, block, scores, minima);
  constexpr std::size_t kSize = Sums::kSegmentWords;
  if constexpr (kSize != kNoSegments) {
    if (panel.n_words > kSize) {
      score_segment<Sums, Count, true, false>(panel, block, 0, kSize, scores, minima);
      std::size_t word = kSize;
      for (; word + kSize < panel.n_words; word += kSize)
        score_segment<Sums, Count, false, false>(panel, block, word, kSize, scores, minima);
      return score_segment<Sums, Count, false, true>(panel, block, word, panel.n_words - word,
                                                     scores, minima);
    }
  }
  score_segment<Sums, Count, true, true>(panel, block, 0, panel.n_words, scores, minima);
}

// An upper bound on the norm of the values that one half of a lane sums in one segment.
[[maybe_unused]] float bound_half_norm(const float* values, std::size_t n_words) {
  float largest = 0;
  for (std::size_t first = 0; first < n_words; first += ShortSums::kSegmentWords) {
    const std::size_t end = smaller(first + ShortSums::kSegmentWords, n_words);
    for (const float* half = values; half < values + 4 * n_words; half += 2 * n_words) {
      Floats squares(0.0f);
      for (std::size_t word = first; word < end; word += kStep) {
        const Floats low = load(half + word), high = load(half + n_words + word);
        squares += xsimd::fma(low, low, high * high);
      }
      largest = larger(largest, xsimd::reduce_add(squares));
    }
  }
  return __builtin_sqrtf(largest);
}

// Word w packs the values w, w + n_words, w + 2·n_words and so on. A dot product does not depend
// on the order, and this one needs no shuffles.
template <class Sums>
Encoding encode_integers(const float* values, std::size_t n_words, float levels, bool is_row,
                         std::int32_t* words) {
  Floats squares(0.0f);
  Floats largest(0.0f);
  for (std::size_t i = 0; i < Sums::kValuesPerWord * n_words; i += kStep) {
    const Floats value = load(values + i);
    squares = xsimd::fma(value, value, squares);
    largest = xsimd::max(largest, xsimd::abs(value));
  }
  float peak = xsimd::reduce_max(largest);
  if constexpr (Sums::kSegmentWords != kNoSegments)
    peak = larger(peak, bound_half_norm(values, n_words) * (levels / Sums::kMaxHalfNorm));
  const float scale = peak / levels;
  const Floats inverse(peak > 1e-15f ? levels / peak : 0.0f);

  constexpr int kBits = 32 / Sums::kValuesPerWord;
  const Words offset(is_row ? Sums::kRowOffset : 0);
  Floats errors(0.0f);
  for (std::size_t word = 0; word < n_words; word += kStep) {
    Words packed(0);
    for (std::size_t part = 0; part < Sums::kValuesPerWord; ++part) {
      const Floats value = load(values + part * n_words + word);
      const Words level = xsimd::nearbyint_as_int(value * inverse);
      // Lanes past the last word count some errors twice, which only loosens the bound.
      const Floats error = xsimd::fnma(xsimd::to_float(level), Floats(scale), value);
      errors = xsimd::fma(error, error, errors);
      packed |= ((level + offset) & Words((1 << kBits) - 1)) << static_cast<int>(part * kBits);
    }
    store(words + word, packed);
  }
  return {xsimd::reduce_add(squares), xsimd::reduce_add(errors), scale};
}

Encoding encode_floats(const float* values, std::size_t n_words, float, bool, std::int32_t* words) {
  Floats squares(0.0f);
  for (std::size_t i = 0; i < n_words; i += kStep) {
    const Floats value = load(values + i);
    squares = xsimd::fma(value, value, squares);
    store(words + i, xsimd::bitwise_cast<std::int32_t>(value));
  }
  return {xsimd::reduce_add(squares), 0, 1};
}

// `Rank` is `rank`, or 0 if that is only known at run time.
template <std::size_t Rank>
void lower_limits(const float* minima, std::size_t n_tiles, std::size_t rank, float* limits) {
  if constexpr (Rank > 0) rank = Rank;
  // Each lane keeps its `rank` lowest in order; a new value is inserted by compare-exchange.
  Floats lowest[Rank > 0 ? Rank : kMaxPrefilterRank][kVectors];
  for (std::size_t position = 0; position < rank; ++position) {
    for (Floats& value : lowest[position]) value = Floats(kInfinity);
  }
  for (std::size_t tile = 0; tile < n_tiles; ++tile) {
    Floats values[kVectors];
    for (std::size_t v = 0; v < kVectors; ++v) values[v] = load(minima + tile * kWidth + v * kStep);
    for (std::size_t position = 0; position < rank; ++position) {
      for (std::size_t v = 0; v < kVectors; ++v) {
        const Floats held = lowest[position][v];
        lowest[position][v] = xsimd::min(held, values[v]);
        values[v] = xsimd::max(held, values[v]);
      }
    }
  }
  for (std::size_t v = 0; v < kVectors; ++v) {
    store(limits + v * kStep, xsimd::min(load(limits + v * kStep), lowest[rank - 1][v]));
  }
}

void lower_limits_at_any_rank(const float* minima, std::size_t n_tiles, std::size_t rank,
                              float* limits) {
  (rank == 1   ? lower_limits<1>
   : rank == 2 ? lower_limits<2>
               : lower_limits<0>)(minima, n_tiles, rank, limits);
}

// One bit for each query of the panel.
std::uint64_t within_limits(const float* scores, const Floats (&limits)[kVectors]) {
  std::uint64_t bits = 0;
  for (std::size_t v = 0; v < kVectors; ++v) {
    bits |= bits_of(load(scores + v * kStep) <= limits[v]) << (v * kStep);
  }
  return bits;
}

std::size_t collect(const float* scores, const float* minima, std::size_t n_tiles,
                    const float* limits, std::uint32_t* positions) {
  Floats bounds[kVectors];
  for (std::size_t v = 0; v < kVectors; ++v) bounds[v] = load(limits + v * kStep);
  std::size_t count = 0;
  // Hits fall at random, so each level is filtered into a list or a mask without branches.
  for (std::size_t first_tile = 0; first_tile < n_tiles; first_tile += 64) {
    std::uint64_t tile_bits = 0;
    for (std::size_t tile = smaller(first_tile + 64, n_tiles); tile-- > first_tile;)
      tile_bits = 2 * tile_bits + (within_limits(minima + tile * kWidth, bounds) != 0);

    std::uint32_t rows[64 * kNeighborTile + 1];
    std::size_t row_count = 0;
    for (; tile_bits != 0; tile_bits &= tile_bits - 1) {
      const std::size_t first_row = (first_tile + __builtin_ctzll(tile_bits)) * kNeighborTile;
#pragma GCC unroll 6
      for (std::size_t row = first_row; row < first_row + kNeighborTile; ++row) {
        rows[row_count] = static_cast<std::uint32_t>(row * kWidth);
        row_count += within_limits(scores + row * kWidth, bounds) != 0;
      }
    }
    for (std::size_t i = 0; i < row_count; ++i) {
      for (auto bits = within_limits(scores + rows[i], bounds); bits != 0; bits &= bits - 1)
        positions[count++] = rows[i] + __builtin_ctzll(bits);
    }
  }
  return count;
}

template <class T>
void shift(const T* __restrict row, const float* __restrict center, double scale, std::size_t n,
           float* __restrict out) {
  if (scale == 1) {
    for (std::size_t i = 0; i < n; ++i) out[i] = static_cast<float>(row[i] - center[i]);
  } else {
    for (std::size_t i = 0; i < n; ++i) out[i] = static_cast<float>((row[i] - center[i]) * scale);
  }
}

template <class T>
void widen(const T* __restrict row, std::size_t n, double* __restrict out) {
  for (std::size_t i = 0; i < n; ++i) out[i] = row[i];
}

// Σ term(a[i], b[i]), in four chains to hide the latency of the additions.
template <class A, class B, class Term>
double sum_terms(const A* a, const B* b, std::size_t n, Term term) {
  constexpr std::size_t kDoubles = kLanes<double>;
  Doubles sums[4] = {0.0, 0.0, 0.0, 0.0};
  std::size_t i = 0;
  while (i + 4 * kDoubles <= n) {
    for (Doubles& sum : sums) {
      sum += term(load_doubles(a + i), load_doubles(b + i));
      i += kDoubles;
    }
  }
  for (; i + kDoubles <= n; i += kDoubles)
    sums[0] += term(load_doubles(a + i), load_doubles(b + i));
  double total = xsimd::reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; i < n; ++i) total += term(static_cast<double>(a[i]), static_cast<double>(b[i]));
  return total;
}

template <class T>
double squared_distance(const double* query, const T* row, std::size_t n) {
  return sum_terms(query, row, n, [](auto a, auto b) { return (a - b) * (a - b); });
}

template <class A, class B>
double dot(const A* query, const B* row, std::size_t n) {
  return sum_terms(query, row, n, [](auto a, auto b) { return a * b; });
}

template <class T>
double squared_norm(const T* row, std::size_t n) {
  return dot(row, row, n);
}

template <class T>
constexpr ElementKernels<T> kElementKernels{shift<T>, widen<T>, squared_distance<T>, dot<double, T>,
                                            squared_norm<T>};

template <class Sums>
constexpr Prefilter make_prefilter(std::size_t pairs_per_false_positive) {
  return {Sums::kValuesPerWord, encode_integers<Sums>, score<Sums>, Sums::kMaxLevel,
          pairs_per_false_positive};
}
constexpr Prefilter kFloatPrefilter{1, encode_floats, score<FloatSums>, 0, 0};

template <class... Prefilters>
constexpr NeighborKernels make_kernels(Prefilters... prefilters) {
  return {kWidth,
          kStep,
          {prefilters...},
          sizeof...(prefilters),
          lower_limits_at_any_rank,
          collect,
          kElementKernels<std::uint8_t>,
          kElementKernels<float>,
          kElementKernels<double>};
}

// An exact comparison costs about 40 times what int16 adds to a pair of bytes, and 16 times what
// float adds to int16.
constexpr NeighborKernels select_prefilters() {
  if constexpr (kHasShortSums) {
    return make_kernels(make_prefilter<ShortSums>(40), make_prefilter<IntegerSums>(16),
                        kFloatPrefilter);
  } else if constexpr (std::is_same_v<Arch, xsimd::neon64>) {
    // NEON needs four instructions for the eight integer products that two FMAs do in float.
    return make_kernels(kFloatPrefilter);
  } else {
    return make_kernels(make_prefilter<IntegerSums>(16), kFloatPrefilter);
  }
}

}  // namespace

constinit const NeighborKernels NeighborKernels::FEATPRESS_KERNEL_SET = select_prefilters();

}  // namespace featpress::kernels
