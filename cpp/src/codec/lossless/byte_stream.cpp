#include "codec/lossless/byte_stream.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codec/lossless/rans_stream.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {
namespace {

using kernels::lossless::kByteProbabilityBits;
using kernels::lossless::kLaneCount;
using kernels::lossless::kMinState;
using kernels::lossless::RansKernels;
using kernels::lossless::RansStack;

enum class StreamMode : std::uint8_t { verbatim, constant, narrow_rans, wide_rans };

constexpr std::uint32_t kSlotCount = 1 << kByteProbabilityBits;
/// Each lane's state costs about three bytes, so short streams have few lanes.
constexpr std::size_t kNarrowLaneCount = 2;
constexpr double kMinWideStreamBits = 8 * 1024;
constexpr std::size_t kEntropySampleSize = 2048;
/// rANS must save 1.5% to be worth its time.
constexpr double kMaxCodedBitsPerByte = 7.88;

using Frequencies = std::array<std::uint32_t, 256>;

/// Scales `histogram` to kSlotCount, with at least one slot for each value that occurs.
Frequencies normalize_histogram(const ByteHistogram& histogram) {
  std::array<std::uint8_t, 256> order;
  std::iota(order.begin(), order.end(), 0);
  const auto used_end = std::remove_if(order.begin(), order.end(),
                                       [&](std::uint8_t value) { return histogram[value] == 0; });
  std::ranges::sort(order.begin(), used_end, {}, [&](std::uint8_t value) {
    return std::uint64_t{histogram[value]} << 8 | value;
  });
  // From the rarest value up, each takes its share of the remaining slots.
  Frequencies frequencies{};
  std::uint64_t remaining_count = std::reduce(histogram.begin(), histogram.end(), std::uint64_t{0});
  std::uint64_t remaining_slots = kSlotCount;
  for (auto value = order.begin(); value != used_end; ++value) {
    const std::uint64_t count = histogram[*value];
    const auto share = (count * remaining_slots + remaining_count / 2) / remaining_count;
    frequencies[*value] = std::max(1U, static_cast<std::uint32_t>(share));
    remaining_count -= count;
    remaining_slots -= frequencies[*value];
  }
  return frequencies;
}

void write_frequencies(const Frequencies& frequencies, ByteWriter& writer) {
  for (std::uint32_t value = 0, total = 0; total < kSlotCount; total += frequencies[value++]) {
    writer.put_varint(frequencies[value]);
    if (frequencies[value] > 0) continue;
    const std::uint32_t first = value;
    while (frequencies[value + 1] == 0) ++value;
    writer.put(static_cast<std::uint8_t>(value - first));
  }
}

/// Fills the table that RansKernels::pop_bytes describes.
void read_slots(ByteReader& reader, std::array<std::uint32_t, kSlotCount>& slots) {
  for (std::uint32_t value = 0, start = 0; start < kSlotCount; ++value) {
    const std::uint64_t frequency = reader.get_varint();
    require_format(value < 256 && frequency <= kSlotCount - start, kCorruptData,
                   "byte frequencies do not sum to 4096");
    if (frequency == 0) value += reader.get<std::uint8_t>();
    const auto entry = static_cast<std::uint32_t>(value | (frequency - 1) << 20);
    for (std::uint32_t i = 0; i < frequency; ++i) slots[start + i] = entry | i << 8;
    start += static_cast<std::uint32_t>(frequency);
  }
}

/// Pushes a step of `bytes`, one per lane, as the kernels do.
void push_step(Bytes bytes, const Frequencies& intervals, RansStack& stack) {
  for (std::size_t lane = 0; lane < bytes.size(); ++lane) {
    const std::uint32_t interval = intervals[bytes[lane]];
    const std::uint32_t frequency = interval >> 16;
    std::uint32_t state = stack.states[lane];
    const bool is_full = state >> (32 - kByteProbabilityBits) >= frequency;
    stack.words[stack.word_count] = static_cast<std::int32_t>(state & 0xFFFF);
    stack.word_count += is_full;
    state >>= 16 * is_full;
    stack.states[lane] = state + (interval & 0xFFFF) + state / frequency * (kSlotCount - frequency);
  }
}

void pop_step(RansStack& stack, const std::uint32_t* slots, MutableBytes bytes) {
  for (std::size_t lane = bytes.size(); lane-- > 0;) {
    const std::uint32_t entry = slots[stack.states[lane] % kSlotCount];
    const std::uint32_t state =
        ((entry >> 20) + 1) * (stack.states[lane] / kSlotCount) + (entry >> 8) % kSlotCount;
    const bool is_low = state < kMinState;
    const auto word = static_cast<std::uint32_t>(stack.words[stack.word_count - 1]);
    stack.states[lane] = state << (16 * is_low) | word * is_low;
    stack.word_count -= is_low;
    bytes[lane] = static_cast<std::uint8_t>(entry);
  }
}

void encode_with_rans(Bytes bytes, const ByteHistogram& histogram, ByteWriter& writer) {
  const bool is_wide = compute_entropy_bits(histogram) >= kMinWideStreamBits;
  const std::size_t lane_count = is_wide ? kLaneCount : kNarrowLaneCount;
  const Frequencies frequencies = normalize_histogram(histogram);
  Frequencies intervals;
  for (std::uint32_t value = 0, start = 0; value < 256; start += frequencies[value++]) {
    intervals[value] = kernels::lossless::pack_interval(start, frequencies[value]);
  }
  RansStream stream(lane_count, bytes.size());
  const std::size_t step_count = bytes.size() / lane_count;
  push_step(bytes.subspan(step_count * lane_count), intervals, stream.stack);
  if (is_wide) {
    kernels::active<RansKernels>().push_bytes(bytes.data(), step_count, intervals.data(),
                                              stream.stack);
  } else {
    for (std::size_t step = step_count; step-- > 0;) {
      push_step(bytes.subspan(step * kNarrowLaneCount, kNarrowLaneCount), intervals, stream.stack);
    }
  }
  writer.put(static_cast<std::uint8_t>(is_wide ? StreamMode::wide_rans : StreamMode::narrow_rans));
  write_frequencies(frequencies, writer);
  stream.write(writer);
}

void decode_with_rans(ByteReader& reader, bool is_wide, MutableBytes bytes) {
  std::array<std::uint32_t, kSlotCount> slots;
  read_slots(reader, slots);
  const std::size_t lane_count = is_wide ? kLaneCount : kNarrowLaneCount;
  RansStream stream(lane_count, reader);
  RansStack& stack = stream.stack;
  const std::size_t step_count = bytes.size() / lane_count;
  if (is_wide) {
    kernels::active<RansKernels>().pop_bytes(stack, slots.data(), step_count, bytes.data());
  } else {
    for (std::size_t step = 0; step < step_count && stack.word_count >= 0; ++step) {
      pop_step(stack, slots.data(), bytes.subspan(step * kNarrowLaneCount, kNarrowLaneCount));
    }
  }
  if (stack.word_count >= 0) pop_step(stack, slots.data(), bytes.subspan(step_count * lane_count));
  stream.require_end();
}

}  // namespace

ByteHistogram count_bytes(Bytes bytes) {
  // Separate tables keep equal neighbors from waiting on one counter.
  std::array<std::array<std::uint64_t, 256>, 4> tables{};
  std::size_t i = 0;
  for (; i + 4 <= bytes.size(); i += 4) {
    for (std::size_t k = 0; k < 4; ++k) ++tables[k][bytes[i + k]];
  }
  for (; i < bytes.size(); ++i) ++tables[0][bytes[i]];
  const int shift = std::bit_width(bytes.size() >> 31);
  ByteHistogram histogram;
  for (std::size_t value = 0; value < 256; ++value) {
    const auto count = tables[0][value] + tables[1][value] + tables[2][value] + tables[3][value];
    histogram[value] = static_cast<std::uint32_t>((count + (1ULL << shift) - 1) >> shift);
  }
  return histogram;
}

double compute_entropy_bits(const ByteHistogram& histogram) {
  static const auto kSmallProducts = [] {
    std::array<float, 1024> products{};
    for (std::size_t n = 1; n < products.size(); ++n) {
      products[n] = static_cast<float>(static_cast<double>(n) * std::log2(n));
    }
    return products;
  }();
  const auto multiply_by_log = [](std::uint64_t n) {
    return n < kSmallProducts.size() ? kSmallProducts[n] : static_cast<double>(n) * std::log2(n);
  };
  std::uint64_t total = 0;
  double sum = 0;
  for (const std::uint32_t count : histogram) {
    total += count;
    sum += multiply_by_log(count);
  }
  return multiply_by_log(total) - sum;
}

double estimate_bits_per_byte(Bytes bytes) {
  ByteHistogram histogram{};
  for (std::size_t draw = 0; draw < kEntropySampleSize; ++draw) {
    ++histogram[bytes[get_sample_index(draw, bytes.size())]];
  }
  // The Miller-Madow term corrects the sample's bias, 0.09 bits for uniform bytes.
  const auto used_count = static_cast<double>(255 - std::ranges::count(histogram, 0));
  return (compute_entropy_bits(histogram) + 0.72 * used_count) / kEntropySampleSize;
}

void encode_bytes(Bytes bytes, ByteWriter& writer) {
  if (bytes.empty()) return;
  if (std::equal(bytes.begin() + 1, bytes.end(), bytes.begin())) {
    writer.put(static_cast<std::uint8_t>(StreamMode::constant));
    writer.put(bytes[0]);
    return;
  }
  if (bytes.size() < 2 * kEntropySampleSize ||
      estimate_bits_per_byte(bytes) < kMaxCodedBitsPerByte) {
    const std::size_t start = writer.bytes.size();
    encode_with_rans(bytes, count_bytes(bytes), writer);
    const auto coded_bits = static_cast<double>(8 * (writer.bytes.size() - start));
    if (coded_bits < kMaxCodedBitsPerByte * static_cast<double>(bytes.size())) return;
    writer.bytes.resize(start);
  }
  writer.put(static_cast<std::uint8_t>(StreamMode::verbatim));
  writer.put_array(bytes.data(), bytes.size());
}

void decode_bytes(ByteReader& reader, MutableBytes bytes) {
  if (bytes.empty()) return;
  const StreamMode mode{reader.get<std::uint8_t>()};
  require_format(mode <= StreamMode::wide_rans, kCorruptData, "unknown byte stream mode");
  if (mode == StreamMode::verbatim) {
    std::ranges::copy(reader.take(bytes.size()), bytes.begin());
  } else if (mode == StreamMode::constant) {
    std::ranges::fill(bytes, reader.get<std::uint8_t>());
  } else {
    decode_with_rans(reader, mode == StreamMode::wide_rans, bytes);
  }
}

}  // namespace featpress::lossless
