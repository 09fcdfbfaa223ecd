#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "index/packed_integers.hpp"

namespace featpress::ivf {

/// The rows of one list, in one allocation of three regions:
///
///     blocks of heads and norms (kernels/list_scan.hpp) | tails, row by row | packed keys
///
/// A key is a row's integer id, or the offset of its string id. A record is a row's head, tail and
/// norm, joined. A list may also refer to a mapped file, until its first change copies it.
class InvertedList {
 public:
  InvertedList(std::size_t head_bytes, std::size_t record_bytes);

  std::size_t size() const { return size_; }
  std::size_t get_head_bytes() const { return head_bytes_; }
  unsigned get_key_width() const { return key_width_; }
  const std::uint8_t* get_blocks() const { return data_; }
  std::uint64_t get_key(std::size_t row) const { return read_packed(get_keys(), key_width_, row); }
  std::size_t count_bytes() const { return capacity_ ? count_allocated(capacity_, key_width_) : 0; }

  void read_record(std::size_t row, std::uint8_t* record) const;
  void prefetch(std::size_t row) const;

  /// Makes the list writable, with capacity for `extra_count` more rows with keys up to `max_key`.
  /// The changes below need that, and then cannot fail.
  void reserve(std::size_t extra_count, std::uint64_t max_key);
  /// Adds rows to be set with write_row(), or drops the last ones.
  void resize(std::size_t size);
  void write_row(std::size_t row, const std::uint8_t* record, std::uint64_t key);
  void set_key(std::size_t row, std::uint64_t key);
  /// Releases capacity if over a quarter is unused.
  void shrink();

  /// The stored form is the three regions without spare capacity.
  std::size_t count_stored_bytes(std::size_t size, unsigned key_width) const;
  void write(const std::function<void(std::span<const std::uint8_t>)>& sink) const;
  /// Refers to a stored form, which kSlackBytes readable bytes follow.
  void refer_to(const std::uint8_t* stored, std::size_t size, unsigned key_width);

  static constexpr std::size_t kSlackBytes = 64;

 private:
  std::size_t get_block_bytes(std::size_t rows) const { return rows * (head_bytes_ + 2); }
  const std::uint8_t* get_tails() const { return data_ + get_block_bytes(capacity_); }
  const std::uint8_t* get_keys() const {
    return get_tails() + std::size_t{capacity_} * tail_bytes_;
  }
  std::uint8_t* get_writable(const std::uint8_t* pointer) {
    return storage_.get() + (pointer - data_);
  }
  std::size_t count_allocated(std::size_t capacity, unsigned key_width) const;
  void reallocate(std::size_t capacity, unsigned key_width);

  const std::uint8_t* data_ = nullptr;
  std::unique_ptr<std::uint8_t[]> storage_;
  std::uint32_t size_ = 0, capacity_ = 0;
  std::uint32_t head_bytes_, tail_bytes_ : 24, key_width_ : 8 = 1;
};

}  // namespace featpress::ivf
