#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <shared_mutex>

namespace featpress::ivf {

/// Many readers or one writer. A waiting writer holds back new readers, so it cannot starve.
///
/// It survives fork(): that waits for running writers, and the child starts with the lock free,
/// whichever threads held it in the parent.
class ReadWriteLock {
 public:
  struct WriteGuard {
    std::unique_lock<std::shared_mutex> exclusive;
    std::shared_lock<std::shared_mutex> fork_delay;
  };

  ReadWriteLock();
  ~ReadWriteLock();
  ReadWriteLock(const ReadWriteLock&) = delete;
  ReadWriteLock& operator=(const ReadWriteLock&) = delete;

  std::shared_lock<std::shared_mutex> lock_for_reading() const;
  /// The holder must not poll for interrupts, since a thread in fork() may hold what that needs.
  WriteGuard lock_for_writing();

 private:
  struct Mutexes {
    std::uint64_t fork_count;
    std::mutex entry;
    std::shared_mutex access;
  };

  Mutexes& get_mutexes() const;

  mutable std::atomic<Mutexes*> mutexes_;
};

}  // namespace featpress::ivf
