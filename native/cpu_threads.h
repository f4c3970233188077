// The threads of the model's kernels and of the cipher. A hit is some 300 parallel loops of microseconds each, so the
// helpers spin between loops. The caller never waits for a helper to wake, only for tasks that one has begun.
#pragma once
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

using Task = std::function<void(size_t index)>;

class ThreadPool {
 public:
  // The caller of `parallelFor` counts as one.
  explicit ThreadPool(unsigned threads);
  ~ThreadPool();

  // Each thread runs its own share of consecutive indices in order, and then takes what others have left from the end.
  // One call at a time. Throws what a task threw.
  void parallelFor(size_t count, const Task& task);
  size_t firstOfShare(size_t thread, size_t count) const { return count * thread / threads; }
  size_t ownerOf(size_t index, size_t count) const { return ((index + 1) * threads - 1) / count; }

  const unsigned threads;

 private:
  struct alignas(8) Range {
    uint32_t first, end;
  };
  struct alignas(64) Share {
    std::atomic<Range> left{Range{0, 0}};
  };

  void keepHelpersOffThisCore();
  void help(unsigned thread);
  void work(unsigned thread);

  std::vector<Share> shares;
  std::vector<std::thread> helpers;
  alignas(64) std::atomic<size_t> unfinished = 0;
  alignas(64) std::atomic<uint64_t> loops = 0;
  const Task* task = nullptr;
  [[maybe_unused]] int callersCore = -1;
  std::atomic<unsigned> sleepers = 0;
  std::atomic<bool> stopped = false;
  std::mutex mutex;
  std::condition_variable wakeUp;
  std::exception_ptr failure;
};
