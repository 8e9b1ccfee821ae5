#pragma once

#include <cstddef>
#include <memory>

#include <absl/base/thread_annotations.h>

#include "common/threads/mutex.h"

namespace embank {

// The barrier between a shard's calls and its moves. Each call on rows holds a pass. A move closes
// the gate for the instant in which it changes which partitions are served, so no call is ever half
// refused. Thread-safe.
//
// It counts passes and is not a reader-writer lock, because a write that is committed later takes
// its pass to another thread.
class Gate {
 private:
  struct Leave {
    // Value-initialization leaves it false. An initializer would keep Pass from being default-made.
    bool is_long;

    void operator()(Gate* gate) const;
  };

 public:
  // Keeps the gate from closing until it is reset or destroyed, on any thread.
  using Pass = std::unique_ptr<Gate, Leave>;

  // Waits until all passes have ended, and keeps new callers waiting until the end of its scope.
  class Closed {
   public:
    explicit Closed(Gate& gate);
    ~Closed();
    Closed(const Closed&) = delete;
    Closed& operator=(const Closed&) = delete;

   private:
    Gate& gate_;
  };

  // Waits while the gate is closed or closing. So a caller must not hold a pass already.
  [[nodiscard]] Pass Enter();
  [[nodiscard]] Pass EnterBy(Deadline deadline);  // Null if it is still closed then.

  // The same, for a call that may take long. A move waits for it before it keeps other callers out.
  [[nodiscard]] Pass EnterForLong();

 private:
  Mutex mutex_;
  size_t passes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t long_passes_ ABSL_GUARDED_BY(mutex_) = 0;  // Some of those.
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;    // To long passes.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar opened_;
  CondVar emptied_;
};

}  // namespace embank
