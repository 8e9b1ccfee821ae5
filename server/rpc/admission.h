// Back-pressure: which gRPC calls may take memory now.
//
// A call is read only once it has room. Until then HTTP/2's flow control holds its bytes at the
// client. A call that has room and is slow to use it loses it, but only while others wait.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <thread>

#include <absl/time/time.h>

#include "common/threads/deadline.h"

namespace embank {

struct AdmissionCounts {
  std::atomic<int64_t> in_flight_bytes = 0;
  std::atomic<int64_t> waiting = 0;
  std::atomic<int64_t> shed_as_busy = 0;
  std::atomic<int64_t> shed_as_slow = 0;
};

// Thread-safe.
class Admission {
 public:
  // Each kind of caller has its own room, so stalled strangers hold up no working trainer. Proven
  // callers take turns. Of the others the newest goes first: it is the least likely to have
  // stalled.
  enum class Caller {
    kProven,  // Its connection has finished a call that needed room.
    kNew,
    kAnonymous,  // The call needs no token.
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

  // A call that is larger than its room runs alone.
  void Request(Call& call, Caller caller, int64_t bytes);

  // Returns whether it was still waiting.
  bool Withdraw(Call& call);

  // These pass over a call that has no room.
  void BeginWork(Call& call);                  // Its request is here.
  void BeginReply(Call& call, int64_t bytes);  // Only its reply takes memory from now on.
  void Release(Call& call);

 private:
  struct Room {
    int64_t bytes;
    size_t most_waiting;
    int most_doublings;
    int doublings = 0;
    int64_t used = 0;
    std::list<Call*> waiting = {};  // The next is first.
    std::list<Call*> holding = {};
  };

  // These need mutex_.
  Room& RoomOf(const Call& call) { return rooms_[static_cast<size_t>(call.caller_)]; }
  void Charge(Room& room, int64_t bytes);
  void StopWaiting(Call& call);
  void AdmitWhatFits(Room& room);
  void EvictSlowCalls(Room& room);

  void WatchUntilStopped();

  const absl::Duration patience_;
  AdmissionCounts& counts_;

  std::mutex mutex_;  // Guards the next two, and each call's private members.
  std::array<Room, 3> rooms_;
  bool stopping_ = false;
  std::condition_variable changed_;
  std::thread watcher_;
};

}  // namespace embank
