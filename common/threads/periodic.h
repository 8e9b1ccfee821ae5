#pragma once

#include <functional>
#include <thread>
#include <utility>

#include <absl/time/time.h>

#include "common/threads/deadline.h"
#include "common/threads/mutex.h"

namespace embank {

// Runs a job on a thread of its own, each time after a pause, until it is destroyed.
class Periodic {
 public:
  Periodic(absl::Duration pause, std::function<void()> job)
      : thread_([this, pause, job = std::move(job)] {
          while (Wait(After(pause))) job();
        }) {}

  ~Periodic() {
    {
      MutexLock lock(mutex_);
      stopping_ = true;
    }
    stop_.NotifyAll();
    thread_.join();
  }

 private:
  bool Wait(Deadline deadline) {
    MutexLock lock(mutex_);
    while (!stopping_ && stop_.WaitUntil(mutex_, deadline)) {
    }
    return !stopping_;
  }

  Mutex mutex_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar stop_;
  std::thread thread_;
};

}  // namespace embank
