#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "common/threads/mutex.h"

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
  Mutex mutex_;
  CondVar wake_;
  std::deque<std::function<void()>> jobs_ ABSL_GUARDED_BY(mutex_);
  size_t idle_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
};

// The number of cores that this process may run on.
size_t UsableCores();

}  // namespace embank
