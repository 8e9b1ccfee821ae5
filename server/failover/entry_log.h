#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "server/failover/roster.h"

namespace embank::failover {

// Where an entry stands in one partition's order.
struct Place {
  uint32_t partition;
  uint32_t unused = 0;
  uint64_t epoch = 0;
  uint64_t number = 0;  // From 1.
};

// A write to some partitions, from when its primary has numbered it until that has applied it.
struct Entry {
  std::shared_ptr<void> body;
  std::vector<Place> places;  // A place goes if the shard stops being that partition's primary.
  bool is_whole = true;       // None has gone.
  bool is_applying = false;
};

using SharedEntry = std::shared_ptr<Entry>;

// A follower's answer to an entry.
struct Acceptance {
  Instance instance = 0;
  uint64_t version = 0;                   // Of its roster.
  std::vector<uint32_t> partitions = {};  // That have it, in the order of the entry's places.
};

// The order of each partition's writes on one shard, as its primary or as a follower, which is a
// backup or a joiner. It knows nothing of roles: its owner says what may happen.
//
// A partition is busy between a Begin and its End, while the caller works on its rows.
class EntryLog {
 public:
  void Resize(size_t partitions) { streams_.resize(partitions); }

  uint64_t applied(uint32_t partition) const { return streams_[partition].applied; }
  bool IsBusy(uint32_t partition) const { return streams_[partition].is_busy; }
  bool IsIdle(uint32_t partition) const;  // Neither busy, nor with an entry under way.
  const std::deque<SharedEntry>& entries() const { return entries_; }

  // Takes the partition out of all entries, and goes on from `applied`.
  void Restart(uint32_t partition, uint64_t applied);

  // Who must accept its entries from now on. Either may be 0. A new one's answers count only if it
  // has a roster of `version` or later, because it may have had another copy before.
  void SetFollowers(uint32_t partition, std::array<Instance, 2> followers, uint64_t version);
  std::array<Instance, 2> FollowersOf(uint32_t partition) const;

  // While it is paused, none of its entries is applied.
  void SetPaused(uint32_t partition, bool paused) { streams_[partition].is_paused = paused; }

  // Numbers the places, unless they have numbers from before a restart.
  SharedEntry Append(std::vector<Place> places, std::shared_ptr<void> body);

  SharedEntry NextFor(Instance follower) const;  // The first that it has yet to accept, or null.
  void NoteAccepted(const Entry& entry, const Acceptance& acceptance);

  SharedEntry NextToApply() const;
  std::vector<uint32_t> BeginApply(Entry& entry);  // Returns the partitions to apply it to.
  void EndApply(const SharedEntry& entry, std::span<const uint32_t> partitions);

  // On a follower. A partition that is busy takes nothing.
  enum class Order { kHad, kNext, kNotYet };
  Order OrderOf(const Place& place) const;
  void Begin(uint32_t partition) { streams_[partition].is_busy = true; }
  void End(uint32_t partition, uint64_t applied);

 private:
  struct Follower {
    Instance instance = 0;
    uint64_t since = 0;
    uint64_t accepted = 0;
  };

  struct Stream {
    uint64_t applied = 0;
    uint64_t numbered = 0;
    std::array<Follower, 2> followers = {};
    bool is_paused = false;
    bool is_busy = false;
    bool was_restarted = false;  // While it was busy, so that work no longer counts.
  };

  bool MayApply(const Place& place) const;

  std::vector<Stream> streams_;  // By partition.
  std::deque<SharedEntry> entries_;
};

}  // namespace embank::failover
