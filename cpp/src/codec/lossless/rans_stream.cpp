#include "codec/lossless/rans_stream.hpp"

#include <algorithm>

#include "codec/lossless/elements.hpp"
#include "support/checks.hpp"

namespace featpress::lossless {

using kernels::lossless::kLaneCount;
using kernels::lossless::kMinState;

RansStream::RansStream(std::size_t lane_count, std::size_t max_symbol_count)
    : lane_count_(lane_count) {
  initialize_stack(max_symbol_count);
}

RansStream::RansStream(std::size_t lane_count, ByteReader& reader) : lane_count_(lane_count) {
  const auto words = reader.take(reader.get_varint(), sizeof(std::uint16_t));
  const std::size_t word_count = words.size() / sizeof(std::uint16_t);
  initialize_stack(word_count);
  for (std::size_t i = 0; i < word_count; ++i) {
    stack.words[i] = load_element<std::uint16_t>(words.data(), i);
  }
  stack.word_count = static_cast<std::ptrdiff_t>(word_count);
  for (std::size_t lane = 0; lane < lane_count; ++lane) {
    stack.states[lane] = reader.get<std::uint32_t>();
    require_format(stack.states[lane] >= kMinState, kCorruptData, "a rANS state is below 65536");
  }
}

void RansStream::initialize_stack(std::size_t capacity) {
  words_.resize(capacity + 2 * kLaneCount);
  stack.words = words_.data() + kLaneCount;
  std::fill_n(words_.data(), kLaneCount, 0);
  std::fill_n(stack.words + capacity, kLaneCount, 0);
  std::ranges::fill(stack.states, kMinState);
}

void RansStream::write(ByteWriter& writer) const {
  Buffer<std::uint16_t> words(static_cast<std::size_t>(stack.word_count));
  std::transform(stack.words, stack.words + stack.word_count, words.begin(),
                 [](std::int32_t word) { return static_cast<std::uint16_t>(word); });
  writer.put_varint(words.size());
  writer.put_array(words.data(), words.size());
  writer.put_array(stack.states, lane_count_);
}

void RansStream::require_end() const {
  require_format(stack.word_count == 0 && std::ranges::count(stack.states, kMinState) == kLaneCount,
                 kCorruptData, "a rANS stream does not end in its initial state");
}

}  // namespace featpress::lossless
