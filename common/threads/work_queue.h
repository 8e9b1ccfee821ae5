#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace embank {

// Starts jobs in the order they were added, on threads that are created as they are needed.
class WorkQueue {
 public:
  explicit WorkQueue(size_t max_threads) : max_threads_(max_threads) {}
  ~WorkQueue();  // Finishes every job first.

  void Add(std::function<void()> job);

 private:
  void Work();

  const size_t max_threads_;
  std::mutex mutex_;  // Guards all below.
  std::condition_variable wake_;
  std::deque<std::function<void()>> jobs_;
  size_t idle_threads_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

// The number of cores that this process may run on.
size_t UsableCores();

}  // namespace embank
