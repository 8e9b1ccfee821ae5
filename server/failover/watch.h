#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "server/failover/roster.h"

namespace embank::failover {

// What one shard knows of one seat.
struct Sight {
  const Beat* beat = nullptr;  // The latest from the address. It is not null if that is fresh.
  bool is_fresh = false;       // Its member has just answered, or if it is vacant, someone has.
  bool is_gone = false;        // Another shard answers in its member's place.
  bool is_down = false;        // Its member is gone, has failed, or has been silent for a lease.
  Time silence = {};
};

// Keeps track of who answers this shard's beats, and of the leases that go with them.
class Watch {
 public:
  // It assumes that it has granted everyone a lease at `now`.
  Watch(Instance self, Time lease, Time now)
      : self_(self), lease_(lease), started_(now), last_tick_(now) {}

  void Follow(SharedRoster roster, Time now);  // It may be null.

  // Silence counts only between ticks that come often, so not while this shard itself stands still.
  void Tick(Time now);

  // The answer to a beat that was sent to `address` at `asked`.
  void NoteAnswer(const std::string& address, Time asked, const Beat& answer, Time now);
  void NoteBeat(const Beat& beat);  // One that has come unasked. It shows nothing about silence.
  void NoteStoreAnswer(Time asked) { store_asked_ = asked; }
  Time store_asked() const { return store_asked_; }  // For its last answer.

  // By seat. `own` stands for this shard. They last until the next call that is not const.
  std::vector<Sight> Sights(const Beat& own, Time now) const;
  bool HearsMajority(Time now) const;
  bool MissesAnyone() const;
  std::vector<Instance> Silent() const;
  bool IsBehind(const std::string& address) const;  // Whether the shard there lacks the roster.

  Time LeaseFrom(Instance grantor) const;  // When it ends.
  void Grant(Instance holder, Time now);
  Time EndOfGrantTo(Instance holder) const;

 private:
  struct Peer {
    std::string address;
    Instance member = 0;
    Time since = {};           // When that took the seat, as far as this shard knows.
    Beat beat = {};            // Its instance is 0 until someone has answered.
    Time asked = Time::min();  // When the last beat that was answered was sent.
    Time silence = {};
    Time leased_until = Time::min();
  };

  bool HasJustAnswered(const Peer& peer, Time now) const { return peer.asked > now - lease_ / 2; }
  const Peer* PeerOf(Instance member) const;

  const Instance self_;
  const Time lease_;
  const Time started_;
  Time last_tick_;
  Time store_asked_ = Time::min();
  SharedRoster roster_;
  std::vector<Peer> peers_;                        // By seat.
  std::vector<std::pair<Instance, Time>> grants_;  // The latest to each, for a lease.
};

}  // namespace embank::failover
