// A cluster's clocks, network and store, played from a seed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "common/base/portable.h"
#include "server/failover/node.h"

namespace embank::failover::test {

using std::chrono::milliseconds;

inline constexpr Time kLease = std::chrono::seconds(2);

inline void Check(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

// Runs events in the order of their times. Parties are numbered: the shards' machines from 0, then
// the store, then the clients.
class World {
 public:
  using Event = std::function<void()>;

  World(uint64_t seed, size_t machines) : state_(seed), machines_(machines) { Mend(); }

  size_t store() const { return machines_; }
  size_t clients() const { return machines_ + 1; }
  Time now() const { return now_; }
  uint64_t trace() const { return trace_; }  // A hash of all that has happened.

  uint64_t Below(uint64_t limit) { return SplitMix64(state_ += 0x9e3779b97f4a7c15) % limit; }
  bool OneIn(uint64_t times) { return Below(times) == 0; }
  Time UpTo(Time most) { return Time(1 + Below(most.count())); }

  void After(Time delay, Event event) {
    events_.push_back({now_ + delay, ++count_, std::move(event)});
    std::ranges::push_heap(events_, IsLater);
  }

  void RunFor(Time span) {
    const Time end = now_ + span;
    while (!events_.empty() && events_.front().due <= end) {
      std::ranges::pop_heap(events_, IsLater);
      const Due next = std::move(events_.back());
      events_.pop_back();
      now_ = next.due;
      trace_ = SplitMix64(trace_ ^ now_.count() ^ next.number);
      next.event();
    }
    now_ = end;
  }

  // While it is rough, one message in this many is lost, and as many are late or repeated.
  void SetRoughness(uint64_t one_in) { roughness_ = one_in; }
  void Cut(size_t from, size_t to) { is_cut_[from * (machines_ + 2) + to] = true; }
  void Mend() { is_cut_.assign((machines_ + 2) * (machines_ + 2), false); }

  // Only what is safe to repeat may be, so not a call to the store.
  void Send(size_t from, size_t to, Event arrive) {
    if (is_cut_[from * (machines_ + 2) + to] || IsRough()) return;
    if (to != store() && IsRough()) After(UpTo(3 * kLease), arrive);
    After(UpTo(IsRough() ? 2 * kLease : milliseconds(4)), std::move(arrive));
  }

  // The store.
  SharedRoster stored;
  bool is_store_up = true;
  std::function<void(const Roster& old, const Roster& next)> on_commit;

  StoreAnswer Call(const StoreCall& call) {
    if (call.version != stored->version) return {false, stored};
    if (call.next) on_commit(*std::exchange(stored, call.next), *call.next);
    return {true};
  }

 private:
  struct Due {
    Time due;
    uint64_t number;
    Event event;
  };

  static bool IsLater(const Due& a, const Due& b) {
    return a.due != b.due ? a.due > b.due : a.number > b.number;
  }
  bool IsRough() { return roughness_ != 0 && OneIn(roughness_); }

  uint64_t state_;
  const size_t machines_;
  Time now_ = {};
  uint64_t count_ = 0;
  uint64_t trace_ = 0;
  uint64_t roughness_ = 0;
  std::vector<Due> events_;
  std::vector<bool> is_cut_;
};

}  // namespace embank::failover::test
