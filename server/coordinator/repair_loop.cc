#include "server/coordinator/repair_loop.h"

#include <utility>

#include "common/threads/deadline.h"

namespace embank {

RepairLoop::RepairLoop(absl::Duration delay, std::function<void()> repair)
    : delay_(delay), thread_([this, repair = std::move(repair)] {
        while (WaitUntilDue()) repair();
      }) {}

RepairLoop::~RepairLoop() {
  MutexLock lock(mutex_);
  stopping_ = true;
  lock.Unlock();
  changed_.NotifyAll();
  thread_.join();
}

void RepairLoop::Request() {
  MutexLock lock(mutex_);
  requested_ = true;
  changed_.NotifyAll();
}

bool RepairLoop::WaitUntilDue() {
  MutexLock lock(mutex_);
  while (!stopping_ && !requested_) changed_.Wait(mutex_);
  const Deadline due = After(delay_);
  while (!stopping_ && changed_.WaitUntil(mutex_, due)) {
  }
  requested_ = false;
  return !stopping_;
}

}  // namespace embank
