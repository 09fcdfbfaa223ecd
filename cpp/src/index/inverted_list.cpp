#include "index/inverted_list.hpp"

#include <algorithm>

#include "base/buffer.hpp"
#include "kernels/list_scan.hpp"

namespace featpress::ivf {
namespace {

using kernels::kBlockRows;

/// Spare capacity is at most a row in this many, which bounds the copies per added row.
constexpr std::size_t kGrowthDivisor = 128;

/// The rows in the block that starts at row `first`, which is also the distance of a row's bytes.
std::size_t get_stride(std::size_t size, std::size_t first) {
  return std::min(kBlockRows, size - first);
}

}  // namespace

InvertedList::InvertedList(std::size_t head_bytes, std::size_t record_bytes)
    : head_bytes_(static_cast<std::uint32_t>(head_bytes)),
      tail_bytes_(static_cast<std::uint32_t>(record_bytes - head_bytes - 2)) {}

void InvertedList::read_record(std::size_t row, std::uint8_t* record) const {
  const std::size_t first = row / kBlockRows * kBlockRows, stride = get_stride(size_, first);
  const std::size_t head_bytes = head_bytes_, tail_bytes = tail_bytes_;
  const std::uint8_t* const bytes = data_ + get_block_bytes(first) + (row - first);
#pragma GCC unroll 4
  for (std::size_t j = 0; j < head_bytes; ++j) record[j] = bytes[j * stride];
  record = std::copy_n(get_tails() + row * tail_bytes, tail_bytes, record + head_bytes);
  record[0] = bytes[head_bytes * stride];
  record[1] = bytes[(head_bytes + 1) * stride];
}

void InvertedList::prefetch(std::size_t row) const {
  const std::uint8_t* const tail = get_tails() + row * tail_bytes_;
  for (std::size_t j = 0; j < std::min<std::size_t>(tail_bytes_, 256); j += 64)
    __builtin_prefetch(tail + j);
  __builtin_prefetch(tail + tail_bytes_);
  __builtin_prefetch(get_keys() + row * key_width_ / 8);
}

void InvertedList::write_row(std::size_t row, const std::uint8_t* record, std::uint64_t key) {
  const std::size_t first = row / kBlockRows * kBlockRows, stride = get_stride(size_, first);
  const std::size_t head_bytes = head_bytes_, tail_bytes = tail_bytes_;
  std::uint8_t* const bytes = storage_.get() + get_block_bytes(first) + (row - first);
  for (std::size_t j = 0; j < head_bytes; ++j) bytes[j * stride] = record[j];
  std::copy_n(record + head_bytes, tail_bytes, get_writable(get_tails()) + row * tail_bytes);
  bytes[head_bytes * stride] = record[head_bytes + tail_bytes];
  bytes[(head_bytes + 1) * stride] = record[head_bytes + tail_bytes + 1];
  set_key(row, key);
}

void InvertedList::set_key(std::size_t row, std::uint64_t key) {
  write_packed(get_writable(get_keys()), key_width_, row, key);
}

void InvertedList::resize(std::size_t size) {
  // Only the last block of the shorter list changes its stride.
  const std::size_t shorter = std::min<std::size_t>(size, size_), kept = shorter % kBlockRows;
  const std::size_t first = shorter - kept, line_count = head_bytes_ + 2;
  const std::size_t from = get_stride(size_, first), to = get_stride(size, first);
  std::uint8_t* const block = storage_.get() + get_block_bytes(first);
  for (std::size_t i = 1; i < line_count && kept > 0; ++i) {
    const std::size_t line = to > from ? line_count - i : i;
    std::memmove(block + line * to, block + line * from, kept);
  }
  // No bit of a removed key may reach a saved file.
  for (std::size_t row = size; row < size_; ++row) set_key(row, 0);
  size_ = static_cast<std::uint32_t>(size);
}

std::size_t InvertedList::count_stored_bytes(std::size_t size, unsigned key_width) const {
  return get_block_bytes(size) + size * tail_bytes_ + ceil_div(size * key_width, 8);
}

std::size_t InvertedList::count_allocated(std::size_t capacity, unsigned key_width) const {
  return std::max(count_stored_bytes(capacity, key_width) + sizeof(std::uint64_t),
                  get_block_bytes(capacity) + kSlackBytes);
}

void InvertedList::reallocate(std::size_t capacity, unsigned key_width) {
  auto storage = std::make_unique<std::uint8_t[]>(count_allocated(capacity, key_width));
  std::uint8_t* const tails = storage.get() + get_block_bytes(capacity);
  std::uint8_t* const keys = tails + capacity * tail_bytes_;
  std::copy_n(data_, get_block_bytes(size_), storage.get());
  std::copy_n(get_tails(), std::size_t{size_} * tail_bytes_, tails);
  if (key_width == key_width_) {
    std::copy_n(get_keys(), ceil_div(std::size_t{size_} * key_width, 8), keys);
  } else {
    for (std::size_t row = 0; row < size_; ++row) write_packed(keys, key_width, row, get_key(row));
  }
  storage_ = std::move(storage);
  data_ = storage_.get();
  capacity_ = static_cast<std::uint32_t>(capacity);
  key_width_ = key_width;
}

void InvertedList::reserve(std::size_t extra_count, std::uint64_t max_key) {
  const unsigned key_width = std::max<unsigned>(key_width_, choose_width(max_key));
  const std::size_t needed = size_ + extra_count;
  if (needed > capacity_) {
    reallocate(std::max<std::size_t>(needed, size_ + size_ / kGrowthDivisor), key_width);
  } else if (capacity_ > 0 && (!storage_ || key_width != key_width_)) {
    reallocate(capacity_, key_width);
  }
}

void InvertedList::shrink() {
  if (size_ < capacity_ - capacity_ / 4) reallocate(size_, key_width_);
}

void InvertedList::write(const std::function<void(std::span<const std::uint8_t>)>& sink) const {
  sink({data_, get_block_bytes(size_)});
  sink({get_tails(), std::size_t{size_} * tail_bytes_});
  sink({get_keys(), ceil_div(std::size_t{size_} * key_width_, 8)});
}

void InvertedList::refer_to(const std::uint8_t* stored, std::size_t size, unsigned key_width) {
  storage_.reset();
  data_ = size > 0 ? stored : nullptr;
  size_ = capacity_ = static_cast<std::uint32_t>(size);
  key_width_ = key_width;
}

}  // namespace featpress::ivf
