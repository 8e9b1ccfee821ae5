// Back-pressure: which calls may take memory now.
//
// A call is read only once it has been admitted. Until then its transport's flow control holds its
// bytes at the client. An admitted call that is slow to send or receive is cut off, but only while
// others wait.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <thread>

#include <absl/time/time.h>

#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/monitoring/admission_counts.h"

namespace embank {

// Thread-safe.
class Admission {
 public:
  // Each kind of caller has its own quota, so stalled strangers hold up no working trainer. Proven
  // callers take turns. Of the others the newest goes first: it is the least likely to have
  // stalled.
  enum class Caller {
    kProven,  // Its connection has finished a call that had to be admitted.
    kNew,
    kAnonymous,  // The call needs no token.
    kFellow,     // Another shard. Admitted writes may be waiting for its call.
  };

  // Exactly one of Admit and Shed is called, unless it is withdrawn. All three are called under the
  // admission's lock, and must not block.
  class Call {
   public:
    virtual ~Call() = default;

   private:
    friend class Admission;
    virtual void Admit() = 0;
    virtual void Shed() = 0;   // Too many are waiting.
    virtual void Evict() = 0;  // It should end, and be released.

    // The admission's lock guards these.
    enum class State { kOutside, kWaiting, kHolding };
    State state_ = State::kOutside;
    Caller caller_ = Caller::kNew;
    int64_t bytes_ = 0;
    Deadline transfer_began_ = Deadline::max();  // The maximum while the shard is the one at work.
    std::list<Call*>::iterator place_;
  };

  struct Options {
    int64_t bytes = 0;                           // For proven callers.
    absl::Duration patience = absl::Seconds(1);  // It doubles while evictions go on.
  };

  Admission(Options options, AdmissionCounts& counts);
  ~Admission();

  // A call that is larger than its quota runs alone.
  void Request(Call& call, Caller caller, int64_t bytes);

  // Returns whether it was still waiting.
  bool Withdraw(Call& call);

  // These do nothing for a call that holds no memory.
  void BeginWork(Call& call);                  // Its request is here.
  void BeginReply(Call& call, int64_t bytes);  // Only its reply takes memory from now on.
  void Release(Call& call);

 private:
  struct Quota {
    int64_t bytes;
    size_t most_waiting;
    int most_doublings;
    int doublings = 0;
    int64_t used = 0;
    std::list<Call*> waiting = {};  // The next is first.
    std::list<Call*> holding = {};
  };

  Quota& QuotaOf(const Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return quotas_[static_cast<size_t>(call.caller_)];
  }
  void Charge(Quota& quota, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StopWaiting(Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AdmitWhatFits(Quota& quota) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EvictSlowCalls(Quota& quota) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void WatchUntilStopped();

  const absl::Duration patience_;
  AdmissionCounts& counts_;

  Mutex mutex_;
  std::array<Quota, 4> quotas_ ABSL_GUARDED_BY(mutex_);  // One for each kind of caller.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar changed_;
  std::thread watcher_;
};

}  // namespace embank
