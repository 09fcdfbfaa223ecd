#include <numeric>

#include "codec/entropy/tables.hpp"
#include "testing.hpp"

namespace featpress::codec {
namespace {

using kernels::kMaxLanes;
using testing::make_random;

constexpr int kCentroid = -4;  // In eighths.

/// In every table, symbols 0, ±1 and ±2 take 1, 3 and 4 bits, and the escape 3.
CodingTables make_tables() {
  Statistics statistics;
  for (Band& band : statistics.bands)
    band.mode_frequencies = mixture::normalize_frequencies(std::vector<double>(kModes, 1));
  statistics.symbols.fill({{1024, 256, 128}, {kCentroid, kCentroid, kCentroid}});
  return CodingTables(statistics);
}

struct Coder {
  Coder(std::size_t lane_count, std::size_t capacity)
      : words(capacity + 2 * kernels::kCoderPadding, 0), escapes(words) {
    std::ranges::fill(state.states, kernels::kMinCoderState);
    state.lanes = lane_count;
    state.words = &words[kernels::kCoderPadding];
    state.escapes = &escapes[kernels::kCoderPadding];
  }

  Buffer<std::int32_t> words, escapes;
  kernels::RansCoder state{};
};

/// Random indices with escapes, bypass bits and unequal lengths, and what they must decode to.
struct Message {
  Message(std::size_t lane_count, std::size_t depth)
      : coded_lengths(kMaxLanes, 0),
        contexts(depth * kMaxLanes, -0x10000),
        indices(contexts.size(), 0),
        values(contexts.size(), 0.0f),
        expected(values),
        group{lane_count,      depth,         coded_lengths.data(),
              contexts.data(), values.data(), indices.data()} {
    const auto symbols = make_random<int>(contexts.size(), depth, -3, 4);
    for (std::size_t lane = 0; lane < lane_count; ++lane) {
      coded_lengths[lane] = static_cast<std::int32_t>(depth - lane % depth);
      for (int k = 0, state = 0; k < coded_lengths[lane]; ++k) {
        const std::size_t i = k * kMaxLanes + lane;
        const int bypass_bits = (k + lane) % 7 == 0 ? 1 + k % kernels::kMaxBypassBits : 0;
        const int index = symbols[i] * (1 << bypass_bits);
        const bool is_escape = std::abs(symbols[i]) > 2;
        contexts[i] = k % kernels::kTableLevels | bypass_bits << 8;
        indices[i] = 2 * index + (state & 1);
        const double centroid = is_escape || bypass_bits ? 0 : kCentroid / 8.0;
        if (index)
          expected[i] = static_cast<float>(
              std::copysign(2 * std::abs(index) - (state & 1) + centroid, index));
        bits += bypass_bits + std::array{1, 3, 4, 3}[std::abs(symbols[i])];
        state = kernels::get_next_state(state, index);
      }
    }
  }

  Buffer<std::int32_t> coded_lengths, contexts, indices;
  Buffer<float> values, expected;
  kernels::LaneGroup group;
  double bits = 0;
};

TEST_CASE("rANS codes at the entropy, and alike on every instruction set") {
  const CodingTables tables = make_tables();
  for (const std::size_t lane_count : {1, 3, 4, 5, 8, 13, 17, 25, 32}) {
    CAPTURE(lane_count);
    Buffer<std::int32_t> first_words;
    testing::for_each_instruction_set([&] {
      const auto& rans = kernels::active<kernels::RansKernels>();
      const Message message(lane_count, 67);
      Coder coder(lane_count, 2 * message.values.size());
      rans.encode(tables.rans_tables(), message.group, coder.state);
      double bits = 16.0 * static_cast<double>(coder.state.word_count);
      for (const std::int32_t state : coder.state.states) bits += std::log2(state) - 15;
      CHECK(bits == doctest::Approx(message.bits).epsilon(0.005));
      const Buffer<std::int32_t> words(coder.state.words,
                                       coder.state.words + coder.state.word_count);
      if (first_words.empty()) first_words = words;
      CHECK(words == first_words);

      rans.decode(tables.rans_tables(), message.group, coder.state);
      CHECK(testing::compute_max_error(message.values, message.expected) == 0);
      CHECK((coder.state.word_count == 0 && coder.state.escape_count == 0));
      CHECK(std::ranges::count(coder.state.states, kernels::kMinCoderState) == kMaxLanes);
    });
  }
}

TEST_CASE("rANS decoding stops within the padding when words are missing") {
  const CodingTables tables = make_tables();
  testing::for_each_instruction_set([&] {
    const Message message(kMaxLanes, 131);
    Coder coder(kMaxLanes, 0);
    kernels::active<kernels::RansKernels>().decode(tables.rans_tables(), message.group,
                                                   coder.state);
    CHECK(coder.state.word_count < 0);
    CHECK(coder.state.word_count >= -static_cast<std::ptrdiff_t>(kernels::kCoderPadding));
  });
}

TEST_CASE("an alphabet pops its symbols in reverse order") {
  const Alphabet alphabet(mixture::normalize_frequencies(std::vector<double>{900, 99, 1, 0}));
  const auto symbols = make_random<std::uint16_t>(500, 1, 0, 4);
  Coder coder(3, symbols.size());
  for (std::size_t i = symbols.size(); i-- > 0;) alphabet.push(symbols[i], i % 3, coder.state);
  for (std::size_t i = 0; i < symbols.size(); ++i)
    REQUIRE(alphabet.pop(i % 3, coder.state) == symbols[i]);
  CHECK(coder.state.word_count == 0);
  CHECK(alphabet.get_nats(0) == doctest::Approx(-std::log(0.9)).epsilon(0.001));
}

TEST_CASE("contexts split each level into a table and bypass bits") {
  testing::for_each_set_and_length([](std::size_t depth) {
    const std::size_t stride = round_up(depth, 16), lane_count = 1 + depth * 7 % kMaxLanes;
    const auto levels = make_random<std::uint8_t>(3 * stride, depth, 0, 256);
    kernels::LaneSettings settings{};
    for (std::size_t lane = 0; lane < lane_count; ++lane) {
      settings.first[lane] = static_cast<std::int32_t>(lane % 3 * stride);
      settings.offset[lane] = -20 - 5 * static_cast<std::int32_t>(lane);
      settings.floor[lane] = static_cast<std::int32_t>(lane % 4 * 6);
      settings.coded_length[lane] = static_cast<std::int32_t>(depth - lane % depth);
    }
    Buffer<std::int32_t> contexts(stride * kMaxLanes);
    kernels::active<kernels::ContextKernels>().find_contexts(
        levels.data(), settings, {lane_count, depth, nullptr, contexts.data(), nullptr, nullptr});
    for (std::size_t lane = 0; lane < lane_count; ++lane) {
      for (int k = 0; k < static_cast<int>(depth); ++k) {
        const int level = std::clamp(levels[settings.first[lane] + k] + settings.offset[lane],
                                     settings.floor[lane], 117);
        const int bits = std::max(level - 22, 0) / 6, actual = contexts[k * kMaxLanes + lane];
        REQUIRE((k < settings.coded_length[lane] ? actual == ((level - 6 * bits) | bits << 8)
                                                 : actual < 0));
      }
    }
  });
}

}  // namespace
}  // namespace featpress::codec
