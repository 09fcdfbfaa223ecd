#include "index/read_write_lock.hpp"

#include <pthread.h>

#include <memory>

namespace featpress::ivf {
namespace {

struct ForkState {
  std::shared_mutex writers;  ///< Shared by all writers, and taken whole by fork().
  std::atomic<std::uint64_t> fork_count = 0;
};

ForkState& get_fork_state() {
  static ForkState state;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { state.writers.lock(); }, [] { state.writers.unlock(); },
                     [] {
                       // The child's thread is not the one that locked it, so it cannot unlock it.
                       std::construct_at(&state.writers);
                       ++state.fork_count;
                     });
  return state;
}

}  // namespace

ReadWriteLock::ReadWriteLock() : mutexes_(new Mutexes{get_fork_state().fork_count, {}, {}}) {}

ReadWriteLock::~ReadWriteLock() { delete &get_mutexes(); }

ReadWriteLock::Mutexes& ReadWriteLock::get_mutexes() const {
  Mutexes* current = mutexes_.load();
  const std::uint64_t fork_count = get_fork_state().fork_count;
  if (current->fork_count == fork_count) return *current;
  // The parent's mutexes may be held by threads that no longer exist, and are abandoned.
  std::unique_ptr<Mutexes> fresh(new Mutexes{fork_count, {}, {}});
  return mutexes_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

std::shared_lock<std::shared_mutex> ReadWriteLock::lock_for_reading() const {
  Mutexes& mutexes = get_mutexes();
  const std::scoped_lock entry(mutexes.entry);
  return std::shared_lock(mutexes.access);
}

ReadWriteLock::WriteGuard ReadWriteLock::lock_for_writing() {
  Mutexes& mutexes = get_mutexes();
  const std::scoped_lock entry(mutexes.entry);
  return {std::unique_lock(mutexes.access), std::shared_lock(get_fork_state().writers)};
}

}  // namespace featpress::ivf
