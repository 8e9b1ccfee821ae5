#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/failover/local_copies.h"
#include "server/failover/mending.h"
#include "server/failover/roster.h"
#include "server/failover/watch.h"

namespace embank::failover {

// One atomic call to the store: if it has the roster `cluster` and `version`, which are 0 for none,
// it takes `next` unless that is null.
struct StoreCall {
  uint64_t cluster = 0;
  uint64_t version = 0;
  SharedRoster next = {};
};

struct StoreAnswer {
  bool matched = false;
  SharedRoster found = {};  // Otherwise what it has, or null.
};

// A change to the roster that comes from outside the protocol. No join begins while it waits.
struct Proposal {
  // Changes a copy of the latest roster, which has the next version, or returns false to wait. It
  // may be called many times. If the store has no roster, the copy is empty.
  std::function<bool(Roster&)> edit;
  std::function<bool(const Roster&)> is_over;  // It has been committed, or no longer can be.
  bool needs_coordinator = true;               // Otherwise it makes this shard that.
};

// One shard's part in the protocol. Its owner gives it the time, carries its beats and entries,
// calls the store for it, and does its duties: on threads and sockets in a shard, and in a
// simulation in the tests. Not thread-safe.
class Node {
 public:
  struct Options {
    Instance instance = 0;
    std::string zone = {};
    Time lease = std::chrono::seconds(2);
    std::string address = {};  // If it knows where the others reach it.
  };

  enum class StoreState { kUnknown, kUp, kDown, kBehind };

  // What a shard that is no member knows of itself and of the cluster.
  enum class Standing {
    kMember,
    kUnknown,    // It has heard neither the store nor a member.
    kNoCluster,  // There is none.
    kOutside,    // The cluster has no seat for it.
    kAwaited,    // It is in a seat that is vacant.
    kReplacing,  // It is in the seat of a member that is gone, but still listed.
    kLost,       // Every copy of some partition is gone.
  };

  Node(Options options, Time now);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  void Load(const SavedCopies& saved, Time now);

  const SharedRoster& roster() const { return roster_; }
  LocalCopies& copies() { return copies_; }
  const LocalCopies& copies() const { return copies_; }
  const Watch& watch() const { return watch_; }
  const Health& health() const { return health_; }
  void set_health(const Health& health) { health_ = health; }
  StoreState store_state() const { return store_state_; }
  Standing StandingAt(Time now) const;
  bool HasLostAPartition(Time now) const;
  std::vector<Sight> Sights(Time now);  // By seat. They last until the next call.

  // At least eight times in a lease.
  void Tick(Time now) { watch_.Tick(now); }

  // Each address gets a beat at this interval, and sooner if `news` has changed.
  Time beat_interval() const { return options_.lease / 8; }
  std::vector<std::string> Addresses() const;
  uint64_t NewsFor(const std::string& address, Time now) const;
  Beat BeatFor(const std::string& address, Time now) const;
  Beat Answer(const Beat& beat, Time now);
  void NoteAnswer(const std::string& address, Time asked, const Beat& answer, Time now);

  // One call at a time, which ends with an answer or with nothing. It may still take effect after
  // that.
  std::optional<StoreCall> NextStoreCall(Time now);
  void EndStoreCall(const StoreCall& call, const std::optional<StoreAnswer>& answer, Time now);

  void AskStoreAgain() { is_store_call_due_ = true; }

  // It takes the place of an earlier one.
  void Propose(std::optional<Proposal> proposal) { proposal_ = std::move(proposal); }

 private:
  bool is_member() const { return roster_ && roster_->SeatOf(options_.instance); }
  Beat OwnBeat(Time now) const;
  void Consider(const SharedRoster& roster, Time now);  // One that has been committed.
  void Adopt(SharedRoster roster, Time now);
  bool MayCoordinate(const std::vector<Sight>& sights, Time now) const;
  void WaitIfAnotherStops(const std::vector<Sight>& sights, Time now);
  SharedRoster Plan(Time now);

  const Options options_;
  Health health_;
  SharedRoster roster_;
  Watch watch_;
  LocalCopies copies_{options_.instance, watch_};
  Beat own_;  // The sights point to it.

  StoreState store_state_ = StoreState::kUnknown;
  Time last_store_call_ = Time::min();
  Time next_change_ = Time::min();  // After a call that failed, or a shard has begun to stop.
  std::vector<Instance> stopping_;
  bool is_store_call_due_ = false;
  std::optional<Proposal> proposal_;
  std::vector<std::pair<Pair, Time>> avoided_;  // Until then.
};

}  // namespace embank::failover
