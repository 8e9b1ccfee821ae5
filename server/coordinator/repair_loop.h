#pragma once

#include <functional>
#include <thread>

#include <absl/time/time.h>

#include "common/threads/mutex.h"

namespace embank {

// Calls `repair` on a thread of its own, one `delay` after it is asked to. Otherwise the thread
// sleeps, so an idle shard uses no CPU. Thread-safe.
class RepairLoop {
 public:
  RepairLoop(absl::Duration delay, std::function<void()> repair);
  ~RepairLoop();  // Waits for a repair that has begun.

  // One repair serves all the requests that were made before it began. A repair that leaves work
  // undone may request the next.
  void Request() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // False once the loop is to stop.
  bool WaitUntilDue() ABSL_LOCKS_EXCLUDED(mutex_);

  const absl::Duration delay_;
  Mutex mutex_;
  CondVar changed_;
  bool requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace embank
