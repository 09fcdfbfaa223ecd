#pragma once

#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "base/buffer.hpp"

namespace featpress {

/// The positions of small keys, grouped by key and ascending within each group.
template <class Index>
struct Buckets {
  Buckets() = default;

  template <class Keys>
  Buckets(const Keys& keys, std::size_t n_keys) : starts(n_keys + 2), order(keys.size()) {
    for (const std::size_t key : keys) ++starts[key + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (std::size_t i = 0; i < keys.size(); ++i)
      order[starts[keys[i] + 1]++] = static_cast<Index>(i);
    starts.pop_back();
  }

  std::size_t size() const { return starts.size() - 1; }
  std::span<const Index> operator[](std::size_t key) const {
    return {order.data() + starts[key], order.data() + starts[key + 1]};
  }

  std::vector<Index> starts;
  Buffer<Index> order;
};

}  // namespace featpress
