#pragma once

#include <cstddef>
#include <functional>

namespace featpress {

/// The number of threads that can run at once: the cores in the affinity mask, limited by the
/// cgroup CPU quota rounded up. The quota is read once per process, so a call costs under 1 µs.
unsigned count_usable_cores();

/// Gives this thread's InterruptScope its turn. Long loops outside parallel_for call it.
void poll_interrupt();

void run_chunks(std::size_t count, std::size_t grain, unsigned threads,
                const std::function<void(std::size_t, std::size_t)>& body);

/// Calls body(begin, end) on the chunks [k·grain, (k + 1)·grain) of [0, count), on up to `threads`
/// threads, the caller's among them. The chunks do not depend on `threads`, so neither do results.
/// Starting a thread costs about 30 µs: a chunk should take from 100 µs to 50 ms. If chunks throw,
/// the first one's exception is rethrown. No thread outlives the call, so fork() stays safe.
template <class Body>
void parallel_for(std::size_t count, std::size_t grain, unsigned threads, Body&& body) {
  if (count > grain) {
    run_chunks(count, grain, threads, std::ref(body));
  } else if (count > 0) {
    body(std::size_t{0}, count);
  }
}

}  // namespace featpress
