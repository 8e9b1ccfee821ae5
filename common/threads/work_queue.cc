#include "common/threads/work_queue.h"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace embank {

WorkQueue::~WorkQueue() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
  }
  wake_.NotifyAll();
  for (std::thread& thread : threads_) thread.join();
}

void WorkQueue::Add(std::function<void()> job) {
  {
    MutexLock lock(mutex_);
    if (jobs_.size() >= idle_threads_ && threads_.size() < max_threads_) {
      threads_.emplace_back([this] { Work(); });
    }
    jobs_.push_back(std::move(job));
  }
  wake_.NotifyOne();
}

void WorkQueue::Work() {
  MutexLock lock(mutex_);
  while (true) {
    ++idle_threads_;
    while (!stopping_ && jobs_.empty()) wake_.Wait(mutex_);
    --idle_threads_;
    if (jobs_.empty()) return;
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.Unlock();
    std::exchange(job, nullptr)();
    lock.Lock();
  }
}

size_t UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(std::thread::hardware_concurrency(), 1U);
}

}  // namespace embank
