#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/random.hpp"

namespace featpress::lossless {

/// Numbers up to `max_count` distinct integers in order of first appearance, by open addressing.
template <class T>
class DistinctValues {
 public:
  explicit DistinctValues(std::size_t max_count)
      : max_count_(max_count), slots_(std::bit_ceil(4 * max_count + 1)) {
    values_.reserve(max_count);
  }

  /// Returns the index of `value`, or nothing if it is new and the set is full.
  std::optional<std::uint32_t> insert(T value) {
    const std::size_t mask = slots_.size() - 1;
    std::size_t slot = Random::mix(value) & mask;
    for (; slots_[slot] != 0; slot = (slot + 1) & mask) {
      if (values_[slots_[slot] - 1] == value) return slots_[slot] - 1;
    }
    if (values_.size() == max_count_) return std::nullopt;
    values_.push_back(value);
    slots_[slot] = static_cast<std::uint32_t>(values_.size());
    return slots_[slot] - 1;
  }

  const std::vector<T>& get_values() const { return values_; }

 private:
  std::size_t max_count_;
  std::vector<std::uint32_t> slots_;  ///< An index plus one, or zero if the slot is free.
  std::vector<T> values_;
};

/// Returns the distinct `values` in ascending order, and writes each value's index among them to
/// `ranks`. Returns nothing if there are more than `max_count`, which is at most 65536.
template <class T>
std::vector<T> rank_values(std::span<const T> values, std::size_t max_count, std::uint16_t* ranks) {
  DistinctValues<T> distinct(max_count);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto index = distinct.insert(values[i]);
    if (!index) return {};
    ranks[i] = static_cast<std::uint16_t>(*index);
  }
  std::vector<T> sorted = distinct.get_values();
  std::ranges::sort(sorted);
  std::vector<std::uint16_t> ranks_by_index(sorted.size());
  for (std::size_t rank = 0; rank < sorted.size(); ++rank) {
    ranks_by_index[distinct.insert(sorted[rank]).value_or(0)] = static_cast<std::uint16_t>(rank);
  }
  for (std::size_t i = 0; i < values.size(); ++i) ranks[i] = ranks_by_index[ranks[i]];
  return sorted;
}

}  // namespace featpress::lossless
