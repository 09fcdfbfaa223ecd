#pragma once

#include <chrono>

namespace featpress {

/// While it lives, long calls made on this thread run `check` about every 50 ms. An exception from
/// `check` stops the call and reaches its caller; output buffers are then partly written.
class InterruptScope {
 public:
  explicit InterruptScope(void (*check)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

  /// Runs the check if it is due.
  void poll();

 private:
  void (*check_)();
  InterruptScope* outer_;
  std::chrono::steady_clock::time_point due_{};
};

}  // namespace featpress
