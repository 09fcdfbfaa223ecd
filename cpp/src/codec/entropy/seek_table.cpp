#include "codec/entropy/seek_table.hpp"

#include <utility>

#include "base/buffer.hpp"
#include "support/checks.hpp"

namespace featpress::codec {

void SeekTableWriter::add_group(std::size_t group, std::size_t group_count,
                                const kernels::RansCoder& coder) {
  if (group == 0) {
    const std::size_t point_size = 4 * coder.lanes + 4;
    interval_ = ceil_div(group_count, max_size_ / point_size + 1);
    if (interval_ < group_count) writer_.put_varint(interval_);
  } else if (group % interval_ == 0) {
    writer_.put_varint(static_cast<std::uint64_t>(coder.word_count));
    writer_.put_varint(static_cast<std::uint64_t>(coder.escape_count));
    writer_.put_array(coder.states, coder.lanes);
  }
}

SeekTableReader::SeekTableReader(std::span<const std::uint8_t> bytes)
    : reader_(bytes, "seek table"), interval_(bytes.empty() ? SIZE_MAX : reader_.get_varint()) {
  require_format(interval_ > 0, "the seek table is corrupt: its interval is 0");
}

std::size_t SeekTableReader::seek(std::size_t current, std::size_t target,
                                  kernels::RansCoder& coder) {
  const std::size_t point = target / interval_;
  if (point * interval_ <= current) return current;
  for (; point_count_ + 1 < point; ++point_count_) {
    reader_.get_varint();
    reader_.get_varint();
    reader_.take(coder.lanes, sizeof(std::int32_t));
  }
  ++point_count_;
  for (std::ptrdiff_t* count : {&coder.word_count, &coder.escape_count}) {
    const std::uint64_t remaining = reader_.get_varint();
    require_format(std::cmp_less_equal(remaining, *count),
                   "the seek table is corrupt: a point lies outside the codes");
    *count = static_cast<std::ptrdiff_t>(remaining);
  }
  for (std::int32_t& state : std::span(coder.states, coder.lanes)) {
    state = reader_.get<std::int32_t>();
    require_format(state >= kernels::kMinCoderState, "the seek table is corrupt: a state is ",
                   state);
  }
  return point * interval_;
}

}  // namespace featpress::codec
