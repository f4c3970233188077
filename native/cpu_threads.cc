#include "cpu_threads.h"

#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <utility>

namespace {
using namespace std::chrono_literals;
// After the first, a waiting thread lets others have its core: the one that it waits for may be among them.
// After the second, which outlasts the event loop's work between two steps, a helper sleeps.
constexpr auto YIELD_AFTER = 30us, SLEEP_AFTER = 500us;

// False if it gave up.
template <class Condition>
bool spinUntil(Condition holds) {
  const auto began = std::chrono::steady_clock::now();
  while (!holds()) {
    const auto waited = std::chrono::steady_clock::now() - began;
    if (waited > SLEEP_AFTER) return false;
    if (waited > YIELD_AFTER) std::this_thread::yield();
  }
  return true;
}
}  // namespace

ThreadPool::ThreadPool(unsigned threads) : threads(threads), shares(threads) {
  for (unsigned thread = 1; thread < threads; thread++) helpers.emplace_back(&ThreadPool::help, this, thread);
}

ThreadPool::~ThreadPool() {
  {
    std::lock_guard lock(mutex);
    stopped = true;
  }
  wakeUp.notify_all();
  for (auto& helper : helpers) helper.join();
}

void ThreadPool::parallelFor(size_t count, const Task& each) {
  if (count == 1) return each(0);
  keepHelpersOffThisCore();
  // A helper that is late for the last loop may claim an index as soon as it is there, so the shares come last.
  task = &each, unfinished = count;
  for (unsigned i = 0; i < threads; i++) shares[i].left = {uint32_t(firstOfShare(i, count)), uint32_t(firstOfShare(i + 1, count))};
  loops++;
  if (sleepers > 0) {
    mutex.lock(), mutex.unlock();  // one that is about to sleep now does, or has seen the new loop
    wakeUp.notify_all();
  }
  work(0);
  while (!spinUntil([&] { return unfinished == 0; })) {}
  if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
}

// When no core is idle, Linux wakes a helper on the caller's, and may leave the two there for a whole hit.
void ThreadPool::keepHelpersOffThisCore() {
#ifdef __linux__
  const int core = sched_getcpu();
  cpu_set_t others;
  if (std::exchange(callersCore, core) == core || sched_getaffinity(0, sizeof others, &others) != 0) return;
  CPU_CLR(core, &others);
  // This fails if there is no other core, and then changes nothing.
  for (auto& helper : helpers) pthread_setaffinity_np(helper.native_handle(), sizeof others, &others);
#endif
}

void ThreadPool::help(unsigned thread) {
#ifdef __linux__
  // So that it does not preempt the event loop on waking, which is mostly about to queue the next call.
  const sched_param none = {};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
#endif
  for (uint64_t seen = 0; !stopped; work(thread)) {
    const auto hasWork = [&] { return loops != seen || stopped; };
    if (!spinUntil(hasWork)) {
      std::unique_lock lock(mutex);
      sleepers++, wakeUp.wait(lock, hasWork), sleepers--;
    }
    seen = loops;
  }
}

void ThreadPool::work(unsigned thread) {
  size_t finished = 0;
  for (unsigned i = 0; i < threads; i++) {
    auto& left = shares[(thread + i) % threads].left;
    for (Range range; range = left, range.first < range.end;) {
      if (!left.compare_exchange_weak(range, i == 0 ? Range{range.first + 1, range.end} : Range{range.first, range.end - 1})) continue;
      try {
        (*task)(i == 0 ? range.first : range.end - 1);
      } catch (...) {
        std::lock_guard lock(mutex);
        failure = std::current_exception();
      }
      finished++;
    }
  }
  if (finished > 0) unfinished -= finished;
}
