#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace featpress {

constexpr std::size_t ceil_div(std::size_t a, std::size_t b) { return (a + b - 1) / b; }
constexpr std::size_t round_up(std::size_t a, std::size_t b) { return ceil_div(a, b) * b; }

/// Starts vectors on a cache line, and leaves new elements unset unless they are given a value.
template <class T>
struct AlignedAllocator {
  using value_type = T;
  static constexpr std::align_val_t kAlignment{64};

  AlignedAllocator() = default;
  template <class U>
  AlignedAllocator(const AlignedAllocator<U>&) {}

  T* allocate(std::size_t n) { return static_cast<T*>(::operator new(n * sizeof(T), kAlignment)); }
  void deallocate(T* p, std::size_t) { ::operator delete(p, kAlignment); }

  template <class U>
  void construct(U* p) {
    ::new (static_cast<void*>(p)) U;
  }

  bool operator==(const AlignedAllocator&) const = default;
};

/// Buffer<float>(n) is uninitialised; Buffer<float>(n, 0) is zeroed.
template <class T>
using Buffer = std::vector<T, AlignedAllocator<T>>;

}  // namespace featpress
