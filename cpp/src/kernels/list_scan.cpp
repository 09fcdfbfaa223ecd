#include "kernels/list_scan.hpp"

#include "kernels/intrinsics_index.hpp"

namespace featpress::kernels {
namespace {

using Ints = Batch<std::int32_t>;
using Floats = Batch<float>;

constexpr std::size_t kStep = Floats::size, kRowsPerVector = ByteBatch::size;
constexpr float kInfinity = __builtin_inff();
/// Four weights add up within a signed byte. An entry is their sum, clamped to ±kEntryBias, plus
/// kEntryBias, so that the two entries of a head byte add up within an unsigned one.
constexpr float kMaxWeight = 31;
constexpr std::int8_t kEntryBias = 63;
constexpr std::size_t kPrefetchBytes = 4096;

/// For each bit of a nibble, the shuffle that gives its weight to the entries that have it set.
struct BitPatterns {
  std::uint8_t indices[4][kRowsPerVector];

  constexpr BitPatterns() : indices{} {
    for (std::size_t bit = 0; bit < 4; ++bit) {
      for (std::size_t lane = 0; lane < kRowsPerVector; ++lane)
        indices[bit][lane] = lane & (8 >> bit) ? lane / 16 * 4 + bit : 128;
    }
  }
};

void build_tables(const HeadWeights& weights, const float* query, ScoreTables& tables) {
  const std::size_t bit_count = (8 * weights.byte_count + 4 * kStep - 1) / (4 * kStep) * 4 * kStep;
  alignas(64) float products[8 * kMaxScannedBytes];
  Floats magnitudes(1e-30f);
  for (std::size_t i = 0; i < bit_count; i += kStep) {
    const Floats product =
        load_indexed(query, weights.coefficients + i) * load(weights.factors + i);
    store(products + i, product);
    magnitudes = xsimd::max(magnitudes, xsimd::abs(product));
  }
  const float largest = xsimd::reduce_max(magnitudes);
  const Floats inverse_scale(kMaxWeight / largest);

  alignas(64) std::int8_t rounded[8 * kMaxScannedBytes + 16];
  Ints total(0);
  for (std::size_t i = 0; i < bit_count; i += 4 * kStep) {
    Ints four[4];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < 4; ++v)
      total += four[v] = xsimd::nearbyint_as_int(load(products + i + v * kStep) * inverse_scale);
    store_as_bytes(rounded + i, four);
  }
  tables.scale = largest / kMaxWeight;
  tables.bias = -tables.scale * (0.5f * static_cast<float>(xsimd::reduce_add(total)) +
                                 static_cast<float>(weights.byte_count * 2 * kEntryBias));

  static constexpr BitPatterns kPatterns;
  using Signed = Batch<std::int8_t>;
  for (std::size_t i = 0; i < 32 * weights.byte_count; i += kRowsPerVector) {
    ByteBatch sums(0);
#pragma GCC unroll 4
    for (const auto& indices : kPatterns.indices)
      sums += look_up_bytes(rounded + i / 4, load(indices));
    const Signed entries = xsimd::sadd(xsimd::max(xsimd::bitwise_cast<std::int8_t>(sums),
                                                  Signed(static_cast<std::int8_t>(-kEntryBias))),
                                       Signed(kEntryBias));
    store(tables.entries + i, xsimd::bitwise_cast<std::uint8_t>(entries));
  }
}

/// Integers in the order of the floats, and back.
std::int64_t to_ordered(float value) {
  const auto bits = __builtin_bit_cast(std::int32_t, value + 0.0f);
  return bits < 0 ? -std::int64_t{bits & 0x7FFFFFFF} : bits;
}
float from_ordered(std::int64_t ordered) {
  const auto magnitude =
      __builtin_bit_cast(float, static_cast<std::int32_t>(ordered < 0 ? -ordered : ordered));
  return ordered < 0 ? -magnitude : magnitude;
}

[[gnu::always_inline]] inline LaneMask is_below(Floats keys, Floats threshold) {
  return xsimd::batch_bool_cast<std::int32_t>(keys < threshold);
}

[[gnu::always_inline]] inline std::size_t append(const Shortlist& shortlist, std::size_t size,
                                                 Floats keys, Ints rows, LaneMask selected) {
  store_selected(shortlist.rows + size, rows, selected);
  return size + store_selected(reinterpret_cast<std::int32_t*>(shortlist.keys + size),
                               xsimd::bitwise_cast<std::int32_t>(keys), selected);
}

/// A value that from `rank` to rank + slack keys are at or below; if ties allow none, the rank-th
/// lowest key. Pads `keys` with a vector of infinities.
float find_limit(float* keys, std::size_t count, std::size_t rank, std::size_t slack) {
  store(keys + count, Floats(keys[0]));
  Floats lowest(kInfinity), highest(-kInfinity);
  for (std::size_t i = 0; i < count; i += kStep) {
    lowest = xsimd::min(lowest, load(keys + i));
    highest = xsimd::max(highest, load(keys + i));
  }
  store(keys + count, Floats(kInfinity));
  std::int64_t low = to_ordered(xsimd::reduce_min(lowest));
  std::int64_t high = to_ordered(xsimd::reduce_max(highest));
  while (low < high) {
    const std::int64_t middle = low + (high - low) / 2;
    const Floats limit(from_ordered(middle));
    std::size_t found = 0;
    for (std::size_t i = 0; i < count; i += kStep)
      found += __builtin_popcountll(bits_of(load(keys + i) <= limit));
    if (found - rank <= slack) return from_ordered(middle);
    low = found < rank ? middle + 1 : low;
    high = found < rank ? high : middle;
  }
  return from_ordered(low);
}

void trim(Shortlist& shortlist, std::size_t slack) {
  const std::size_t count = shortlist.size;
  if (count <= shortlist.capacity + slack) return;
  const float limit = find_limit(shortlist.keys, count, shortlist.capacity, slack);
  std::size_t size = 0;
  for (std::size_t i = 0; i < count; i += kStep) {
    const Floats keys = load(shortlist.keys + i);
    size = append(shortlist, size, keys, load(shortlist.rows + i),
                  xsimd::batch_bool_cast<std::int32_t>(keys <= limit));
  }
  // Too many remain only if keys are tied at the limit; the last of those go.
  if (size > shortlist.capacity + slack) {
    std::size_t tie_count = shortlist.capacity, kept = 0;
    for (std::size_t i = 0; i < size; ++i) tie_count -= shortlist.keys[i] < limit;
    for (std::size_t i = 0; i < size; ++i) {
      const bool is_tied = shortlist.keys[i] == limit;
      if (is_tied && tie_count == 0) continue;
      tie_count -= is_tied;
      shortlist.keys[kept] = shortlist.keys[i];
      shortlist.rows[kept++] = shortlist.rows[i];
    }
    size = kept;
  }
  shortlist.size = size;
  shortlist.threshold = limit;
}

[[gnu::always_inline]] inline void trim_if_full(Shortlist& shortlist) {
  if (shortlist.size >= 2 * shortlist.capacity) trim(shortlist, shortlist.capacity / 4);
}

/// Adds those of a vector's rows that are eligible and below the threshold. Lane i of keys[s] is
/// row 4i + s.
[[gnu::always_inline]] inline void offer(const Floats* keys, std::int32_t first_row,
                                         std::uint64_t eligible, Shortlist& shortlist) {
  // The eligibility bits of rows 4i to 4i + 3, in lane i.
  const Ints lanes = get_lane_indices();
  const Ints nibbles = xsimd::select(lanes < 8, Ints(static_cast<std::int32_t>(eligible)),
                                     Ints(static_cast<std::int32_t>(eligible >> 32))) >>
                       ((lanes & 7) << 2);
  const Floats threshold(shortlist.threshold);
  std::size_t size = shortlist.size;
#pragma GCC unroll 4
  for (std::int32_t s = 0; s < 4; ++s) {
    size = append(shortlist, size, keys[s], (lanes << 2) + (first_row + s),
                  is_below(keys[s], threshold) & ((nibbles & (1 << s)) != 0));
  }
  shortlist.size = size;
  trim_if_full(shortlist);
}

/// Writes the keys of `Vectors` vectors of rows, whose bytes are `stride` apart, in offer()'s
/// order.
template <std::size_t Vectors>
[[gnu::always_inline]] inline void compute_keys(const ListScan& list, const ScoreTables& tables,
                                                const std::uint8_t* bytes, std::size_t stride,
                                                const std::uint8_t* prefetched, Floats (*keys)[4]) {
  // A 16-bit lane holds two rows' bytes. `all` adds them as one number and `odd` the high one.
  CostBatch all[Vectors], odd[Vectors];
  for (std::size_t v = 0; v < Vectors; ++v) all[v] = odd[v] = CostBatch(0);
  const std::uint8_t* const norms = bytes + list.head_bytes * stride;
  const std::uint8_t* const end = tables.entries + 32 * list.scanned_bytes;
  for (const std::uint8_t* table = tables.entries; table < end; table += 32, bytes += stride) {
    __builtin_prefetch(prefetched);
    prefetched += kBlockRows;
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v) {
      const ByteBatch codes = load(bytes + v * kRowsPerVector);
      const auto high =
          xsimd::bitwise_cast<std::uint8_t>(xsimd::bitwise_cast<std::uint16_t>(codes) >> 4);
      const auto sums =
          xsimd::bitwise_cast<std::uint16_t>(look_up_bytes(table, high & ByteBatch(15)) +
                                             look_up_bytes(table + 16, codes & ByteBatch(15)));
      all[v] += sums;
      odd[v] += sums >> 8;
    }
  }
  __builtin_prefetch(prefetched);
  __builtin_prefetch(prefetched + kBlockRows);

  const Floats scale(list.score_weight * tables.scale), bias(list.score_weight * tables.bias);
#pragma GCC unroll 4
  for (std::size_t v = 0; v < Vectors; ++v) {
    const auto low = xsimd::bitwise_cast<std::uint16_t>(load(norms + v * kRowsPerVector));
    const auto high = xsimd::bitwise_cast<std::uint16_t>(load(norms + stride + v * kRowsPerVector));
    const CostBatch sums[2] = {all[v] - (odd[v] << 8), odd[v]};
    const CostBatch codes[2] = {high << 8 | (low & CostBatch(255)),
                                (high & CostBatch(0xFF00)) | low >> 8};
#pragma GCC unroll 4
    for (std::size_t s = 0; s < 4; ++s) {
      const auto get_half = [s](CostBatch pairs) {
        const auto words = xsimd::bitwise_cast<std::uint32_t>(pairs);
        return xsimd::bitwise_cast<std::int32_t>(s < 2 ? words & 0xFFFFU : words >> 16);
      };
      const Floats norm =
          xsimd::bitwise_cast<float>(get_half(codes[s % 2]) << kNormShift) * list.norm_scale;
      const Floats score = xsimd::fma(xsimd::to_float(get_half(sums[s % 2])), scale, bias);
      keys[v][s] =
          xsimd::fma(norm, xsimd::fma(norm, Floats(list.norm_weight), score), Floats(list.base));
    }
  }
}

template <std::size_t Vectors>
[[gnu::always_inline]] inline void scan_block(const ListScan& list, const ScoreTables& tables,
                                              std::size_t first, std::size_t count,
                                              std::uint64_t eligible, Shortlist& shortlist) {
  if constexpr (Vectors > 1) {
    if (count <= (Vectors / 2) * kRowsPerVector)
      return scan_block<Vectors / 2>(list, tables, first, count, eligible, shortlist);
  }
  const std::size_t row_bytes = list.head_bytes + 2, list_bytes = list.row_count * row_bytes;
  const std::size_t ahead = first * row_bytes + larger(kPrefetchBytes, kBlockRows * row_bytes);
  const std::uint8_t* const prefetched =
      ahead < list_bytes ? list.blocks + ahead : list.upcoming + (ahead - list_bytes);
  Floats keys[Vectors][4];
  compute_keys<Vectors>(list, tables, list.blocks + first * row_bytes, count, prefetched, keys);
#pragma GCC unroll 4
  for (std::size_t v = 0; v < Vectors; ++v) {
    // Lanes past the last row hold anything, NaN included, so each key is compared alone.
    const Floats threshold(shortlist.threshold);
    if (xsimd::any((keys[v][0] < threshold) | (keys[v][1] < threshold) | (keys[v][2] < threshold) |
                   (keys[v][3] < threshold))) {
      offer(keys[v], list.first_row + static_cast<std::int32_t>(first + v * kRowsPerVector),
            eligible >> v * kRowsPerVector, shortlist);
    }
  }
}

void scan(const ListScan& given, const ScoreTables& tables, Shortlist& shortlist) {
  const ListScan list = given;  // Stores to the shortlist cannot alias a copy.
  for (std::size_t first = 0; first < list.row_count; first += kBlockRows) {
    const std::size_t count = smaller(kBlockRows, list.row_count - first);
    const std::uint64_t eligible =
        list.masks ? list.masks[first / kBlockRows] : ~0ULL >> (kBlockRows - count);
    if (eligible)
      scan_block<kBlockRows / kRowsPerVector>(list, tables, first, count, eligible, shortlist);
  }
}

void select(const float* keys, std::size_t count, Shortlist& shortlist) {
  // Of disjoint groups' minima, the capacity-th lowest is at least the capacity-th lowest key.
  const std::size_t group_count =
      (2 * shortlist.capacity + kBlockRows - 1) / kBlockRows * kBlockRows;
  if (2 * group_count <= count) {
    for (std::size_t group = 0; group < group_count; group += kStep) {
      Floats lowest = load(keys + group);
      for (std::size_t i = group + group_count; i < count; i += group_count)
        lowest = xsimd::min(lowest, load(keys + i));
      store(shortlist.keys + group, lowest);
    }
    const float limit =
        shortlist.capacity == 1
            ? [&] {
                Floats lowest(kInfinity);
                for (std::size_t i = 0; i < group_count; i += kStep)
                  lowest = xsimd::min(lowest, load(shortlist.keys + i));
                return xsimd::reduce_min(lowest);
              }()
            : find_limit(shortlist.keys, group_count, shortlist.capacity, shortlist.capacity / 4);
    shortlist.threshold = from_ordered(to_ordered(limit) + 1);
  }
  for (std::size_t first = 0; first < count; first += 4 * kStep) {
    const Floats threshold(shortlist.threshold);
    const float* const four = keys + first;
    if (!xsimd::any(xsimd::min(xsimd::min(load(four), load(four + kStep)),
                               xsimd::min(load(four + 2 * kStep), load(four + 3 * kStep))) <
                    threshold)) {
      continue;
    }
    std::size_t size = shortlist.size;
    for (std::size_t i = first; i < first + 4 * kStep; i += kStep) {
      size =
          append(shortlist, size, load(keys + i), get_lane_indices() + static_cast<std::int32_t>(i),
                 is_below(load(keys + i), threshold));
    }
    shortlist.size = size;
    trim_if_full(shortlist);
  }
  trim(shortlist, 0);
}

}  // namespace

const ListScanKernels ListScanKernels::FEATPRESS_KERNEL_SET{kernels::build_tables, kernels::scan,
                                                            kernels::trim, kernels::select};

}  // namespace featpress::kernels
