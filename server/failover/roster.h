// What a cluster with two copies keeps in its store. docs/failover-protocol.md has the rules that
// this folder follows. Nothing here has a thread, a clock or a socket.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace embank {
struct Catalog;
}

namespace embank::failover {

using Instance = uint64_t;              // 0 is none.
using Time = std::chrono::nanoseconds;  // A span, or a moment on one shard's own clock.

// Who has one partition. Each number is the version of the roster that made it so.
struct Copies {
  Instance primary = 0;
  Instance backup = 0;
  Instance joiner = 0;
  Instance deposed = 0;  // The primary before, unless that gave way of its own accord.
  uint64_t epoch = 0;    // When the primary became that.
  uint64_t born = 0;     // When the copies began empty.
  uint64_t change = 0;   // When the join was listed, or without a joiner the swap; or 0.

  bool Has(Instance shard) const { return primary == shard || backup == shard; }
  bool is_swapping() const { return change != 0 && joiner == 0; }
  void EndChange() { joiner = change = 0; }
  bool operator==(const Copies&) const = default;
};

// An address at which the cluster wants a shard. One that is blank there is taken in.
struct Seat {
  std::string address;
  Instance instance = 0;  // The member, or 0 while the seat is vacant.
  std::string zone = {};
  int64_t weight = 1;    // Its memory limit.
  bool leaving = false;  // An operator has removed it.
  bool settled = false;  // It has got its share.

  bool operator==(const Seat&) const = default;
};

struct Roster {
  uint64_t cluster = 0;  // Random, and the same across restores.
  uint64_t version = 0;
  uint64_t layout_version = 0;  // Rises when what clients know of it changes.
  Instance coordinator = 0;
  uint64_t term = 0;  // When the coordinator became that.
  std::vector<Seat> seats = {};
  std::vector<Copies> partitions = {};
  int64_t failovers = 0;    // Shards whose backups have had to take over.
  bool lacks_room = false;  // For a copy that it needs.

  // The tables, which the protocol only carries.
  std::shared_ptr<const Catalog> contents = {};
  uint64_t contents_version = 0;  // When they last changed.
  uint64_t contents_stamp = 0;    // By which their author knows them.
  bool holds_still = false;       // They are being built or restored, so no copy may come.

  std::optional<size_t> SeatOf(Instance shard) const {
    for (size_t seat = 0; shard != 0 && seat < seats.size(); ++seat) {
      if (seats[seat].instance == shard) return seat;
    }
    return std::nullopt;
  }

  bool HasJoins() const {
    for (const Copies& copies : partitions) {
      if (copies.joiner != 0) return true;
    }
    return false;
  }

  void SetCoordinator(Instance shard) {
    coordinator = shard;
    term = version;
  }
};

using SharedRoster = std::shared_ptr<const Roster>;

// How a shard is doing, apart from the protocol.
struct Health {
  int64_t memory_limit = 1;
  int64_t memory_free = 0;
  int64_t copy_bytes = 0;  // Of an average copy that it has.
  bool full = false;       // It is over its limit.
  bool stopping = false;
  bool failed = false;  // It cannot serve any more.
};

// How a join or a swap has ended on the primary.
struct Result {
  uint32_t partition;
  uint64_t change;
  bool succeeded;
};

// What shards tell each other several times in a lease, and answer.
struct Beat {
  Instance instance = 0;
  uint64_t cluster = 0;  // These two are of its roster, or 0.
  uint64_t version = 0;
  Time lease = {};  // An answer is also a lease of this length.
  std::string zone = {};
  Health health = {};
  bool blank = false;  // It is no member, and has freed everything.
  std::vector<Result> results = {};
  std::vector<Instance> unreachable = {};
  SharedRoster roster = {};  // If the receiver is known to lack it.
};

}  // namespace embank::failover
