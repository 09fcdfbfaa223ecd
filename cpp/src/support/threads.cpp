#include "support/threads.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/lazy.hpp"
#include "featpress/interrupt.hpp"
#include "support/cgroups.hpp"

namespace featpress {
namespace {

thread_local InterruptScope* innermost_scope = nullptr;
/// Stays set if the check throws, which tells an interrupt from other exceptions.
thread_local bool checking = false;

unsigned count_affinity_cores() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
#endif
  return std::thread::hardware_concurrency();
}

}  // namespace

unsigned count_usable_cores() {
  static const Lazy<double> cached_quota;
  const double quota = cached_quota.get([] { return std::ceil(read_cgroup_cpu_quota()); });
  return static_cast<unsigned>(std::max(1.0, std::min<double>(count_affinity_cores(), quota)));
}

InterruptScope::InterruptScope(void (*check)())
    : check_(check), outer_(std::exchange(innermost_scope, this)) {}

InterruptScope::~InterruptScope() { innermost_scope = outer_; }

void InterruptScope::poll() {
  const auto now = std::chrono::steady_clock::now();
  if (now < due_) return;
  // The first poll only starts the clock, so that short calls never pay for a check.
  const bool started = due_.time_since_epoch().count() != 0;
  due_ = now + std::chrono::milliseconds(50);
  if (!started) return;
  checking = true;
  check_();
  checking = false;
}

void poll_interrupt() {
  if (innermost_scope) innermost_scope->poll();
}

void run_chunks(std::size_t count, std::size_t grain, unsigned threads,
                const std::function<void(std::size_t, std::size_t)>& body) {
  grain = std::max<std::size_t>(grain, 1);
  const std::size_t chunks = (count - 1) / grain + 1;
  const std::size_t wanted = std::clamp<std::size_t>(threads, 1, chunks);
  std::atomic<std::size_t> next = 0, end = chunks;
  std::mutex failure_mutex;
  std::exception_ptr failure;

  // The chunks before one that throws still run, in case they throw too. An interrupt stops all.
  const auto run = [&](std::size_t chunk) {
    try {
      checking = false;
      poll_interrupt();
      body(chunk * grain, std::min(count, (chunk + 1) * grain));
    } catch (...) {
      const std::lock_guard lock(failure_mutex);
      const std::size_t needed = checking ? 0 : chunk;
      if (needed >= end) return;
      end = needed;
      failure = std::current_exception();
    }
  };
  // Threads take stretches of chunks, which shorten towards the end. Side by side, they would wait
  // for the system to clear the same huge page of a new output.
  const auto work = [&] {
    for (std::size_t chunk = 0; chunk < end;) {
      const std::size_t length =
          std::min<std::size_t>(16, 1 + (chunks - std::min(chunks, next.load())) / (2 * wanted));
      chunk = next.fetch_add(length);
      for (const std::size_t last = chunk + length; chunk < last && chunk < end; ++chunk)
        run(chunk);
    }
  };

  std::vector<std::thread> workers;
  workers.reserve(wanted);
  try {
    while (workers.size() + 1 < wanted) workers.emplace_back(work);
  } catch (const std::system_error&) {
    // The system has no more threads to give; those that started share the chunks.
  }
  work();
  for (std::thread& worker : workers) worker.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace featpress
