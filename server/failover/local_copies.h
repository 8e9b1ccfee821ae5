#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/failover/entry_log.h"
#include "server/failover/roster.h"
#include "server/failover/watch.h"

namespace embank::failover {

// What a shard must do to its tables, in this order. It does one at a time.
struct Duty {
  SharedRoster roster;            // To make its tables match. It may be null.
  std::vector<uint32_t> serve;    // The only partitions that calls may use. Ascending.
  std::vector<uint32_t> swap;     // It serves these, and stops when that suits it.
  std::vector<uint32_t> discard;  // Rows and marks.
};

// A join, as its primary sees it.
struct Fill {
  uint32_t partition;
  uint64_t change;
  Instance joiner;
};

// All that must outlast a restart, beside the rows.
struct SavedCopies {
  struct Copy {
    uint32_t partition;
    uint64_t applied;
    uint64_t filled_by;  // The join, or 0.
    uint64_t ready;      // The join that it has reported as the primary, or 0.
  };

  SharedRoster roster;
  std::vector<Copy> copies = {};
  std::vector<Entry> entries = {};
};

// One shard's copies of partitions, and what their roles allow.
class LocalCopies {
 public:
  LocalCopies(Instance self, const Watch& watch) : self_(self), watch_(watch) {}

  void Follow(SharedRoster roster);  // It may be null.

  // Nothing may be busy in the first. The second comes after Follow, with the saved roster.
  SavedCopies Save() const;
  void Load(const SavedCopies& saved);

  bool is_blank() const;
  std::vector<Result> Results(Time now) const;

  // Until then, the partitions that it serves have every acknowledged write.
  Time ReadableUntil() const;

  // Nothing if all is as it should be. EndDuty says which partitions the shard serves by then, and
  // whether it has done the rest.
  std::optional<Duty> BeginDuty(Time now);
  void EndDuty(const Duty& duty, std::span<const uint32_t> served, bool is_done);

  // As a primary. Append gives null unless it serves all of `partitions`, which are ascending.
  SharedEntry Append(std::span<const uint32_t> partitions, std::shared_ptr<void> body);
  EntryLog& log() { return log_; }
  const EntryLog& log() const { return log_; }

  // A fill copies the rows, pauses the partition, ships the rest with the number that Pause gives,
  // and ends. Pause gives nothing while the partition is busy, and must then be called again.
  std::optional<Fill> NextFill() const;
  bool IsListed(const Fill& fill) const;
  std::optional<uint64_t> Pause(const Fill& fill);
  void EndFill(const Fill& fill, bool succeeded);

  // As a follower. The caller applies the entry to `places`, and then calls EndAccept.
  struct Accepting {
    Acceptance answer;
    std::vector<Place> places;
  };
  Accepting BeginAccept(std::span<const Place> places);
  void EndAccept(const Accepting& accepting);

  // As a joiner. Only kTake needs the other call, whose `last` comes with the last shipment.
  enum class Shipping { kTake, kHad, kNotYet, kOver };
  Shipping BeginShipment(uint32_t partition, uint64_t change, uint64_t sequence);
  void EndShipment(uint32_t partition, bool succeeded, std::optional<uint64_t> last);

 private:
  enum class Rows { kNone, kFilling, kWhole, kStale };

  struct Copy {
    Rows rows = Rows::kNone;
    uint64_t filled_by = 0;  // A join.
    uint64_t shipments = 0;  // Of that join.
    // As the primary.
    bool is_served = false;  // Or it may be, while a duty is under way.
    Time serve_from = Time::min();
    uint64_t ended = 0;  // The last join that it has ended.
    bool is_ready = false;
  };

  bool IsPrimaryOf(uint32_t partition) const {
    return roster_ && partition < roster_->partitions.size() &&
           roster_->partitions[partition].primary == self_ &&
           copies_[partition].rows == Rows::kWhole;
  }
  void FollowPartition(uint32_t partition, const Copies& old, const Copies& next);
  void UpdateFollowers(uint32_t partition);
  void UpdateGrantors();

  const Instance self_;
  const Watch& watch_;
  SharedRoster roster_;
  SharedRoster matched_;      // The last that the shard's tables have been made to match.
  std::vector<Copy> copies_;  // By partition.
  EntryLog log_;
  std::vector<Instance> grantors_;  // Whose leases it needs. With 0 among them, no lease will do.
};

}  // namespace embank::failover
