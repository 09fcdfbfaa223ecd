#pragma once

#include <atomic>
#include <memory>

namespace featpress {

/// A value made on first use. Threads that race each make one and keep the first; with no lock to
/// hold, neither fork() nor an exception can leave it stuck.
template <class T>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete value_.load(); }

  template <class Make>
  const T& get(const Make& make) const {
    const T* current = value_.load(std::memory_order_acquire);
    if (current) return *current;
    std::unique_ptr<const T> made(new T(make()));
    return value_.compare_exchange_strong(current, made.get()) ? *made.release() : *current;
  }

 private:
  mutable std::atomic<const T*> value_ = nullptr;
};

}  // namespace featpress
