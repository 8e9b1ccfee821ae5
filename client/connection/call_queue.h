#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <memory>

#include <absl/status/status.h>

#include "common/threads/mutex.h"
#include "common/threads/work_queue.h"

namespace embank::internal {

// Runs calls in the background. Thread-safe.
//
// When a call fails for want of a shard's answer, those waiting behind it normally fail too. Each
// would otherwise sit out a timeout of its own, one after another.
class CallQueue {
 public:
  enum class AfterATimeout { kFailTheRest, kGoOn };

  explicit CallQueue(size_t max_threads, AfterATimeout policy = AfterATimeout::kFailTheRest)
      : policy_(policy), work_(max_threads) {}

  std::shared_future<absl::Status> Add(std::function<absl::Status()> call);

  void WaitUntilEmpty();

  // On a queue with one thread, waits for the calls added so far. Fails only if it is interrupted.
  absl::Status WaitForEarlier();

 private:
  absl::Status Run(uint64_t number, const std::function<absl::Status()>& call);

  const AfterATimeout policy_;
  Mutex mutex_;
  uint64_t added_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t ended_ ABSL_GUARDED_BY(mutex_) = 0;
  // Calls up to this number were queued when failure_ happened.
  uint64_t doomed_through_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  CondVar one_ended_;
  WorkQueue work_;
};

struct PendingState {
  std::shared_future<absl::Status> result;
  std::shared_ptr<const void> connection;  // Kept alive here, never by the thread that it owns.
  bool seen = false;
};

}  // namespace embank::internal
