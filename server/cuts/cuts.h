#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/threads/mutex.h"
#include "common/threads/periodic.h"
#include "server/cuts/followers.h"
#include "server/cuts/snapshot.h"

namespace embank {

// One table at one cut.
struct TableCut {
  TableCut(const std::shared_ptr<StoredTable>& table, const TableMemory& memory, bool is_live)
      : snapshot(table, memory, is_live), step(table->step()), stored_rows(table->stored_rows()) {}

  // Fails unless the shard has tracked all changes since that cut.
  absl::StatusOr<ChangesIn> ChangesSince(uint64_t cut) const;

  Snapshot snapshot;
  const int64_t step;
  const int64_t stored_rows;
  std::vector<Interval> intervals;  // Its follower's, which lead up to it.
};

// A shard's cuts, and their followers. A cut is a moment in some tables' histories, which can be
// read until it ends. Thread-safe.
class Cuts {
 public:
  struct Activity {
    bool has_writers = false;
    bool holds_writes = false;
  };

  // A cut ends by itself if it is not renewed for `life`, or if no cut's reader advances for that
  // long while writes wait for memory.
  Cuts(TableMemory memory, absl::Duration life) : memory_(std::move(memory)), life_(life) {}

  // The gate must be closed. A `follower` of 0 is none. A repeat changes nothing.
  absl::Status Take(uint64_t cut, std::span<const std::shared_ptr<StoredTable>> tables,
                    uint64_t follower, bool is_live = false);

  absl::StatusOr<std::shared_ptr<TableCut>> Find(uint64_t cut, const StoredTable& table);

  // Says what has happened a moment ago. With `advanced`, its reader has got further.
  absl::StatusOr<Activity> Renew(uint64_t cut, bool advanced);

  void End(uint64_t cut);
  void Commit(uint64_t cut);  // As in Followers.

  // Lets go of some tables. Cuts go on without them.
  void ForgetIf(absl::FunctionRef<bool(const StoredTable&)> is_gone);

  bool empty() const { return count_ == 0; }

 private:
  struct Cut {
    absl::flat_hash_map<const StoredTable*, std::shared_ptr<TableCut>> tables;
    Deadline expiry;
  };

  // Its snapshots take time to free, so the caller keeps the result until it has unlocked.
  Cut Remove(uint64_t cut) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteAdvance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Expire();

  const TableMemory memory_;
  const absl::Duration life_;
  std::atomic<size_t> count_ = 0;

  Mutex mutex_;  // It comes before the stripes' locks.
  absl::flat_hash_map<uint64_t, Cut> cuts_ ABSL_GUARDED_BY(mutex_);
  // So that a late repeat does not take a second cut under the same ID.
  std::deque<uint64_t> used_ids_ ABSL_GUARDED_BY(mutex_);
  Followers followers_ ABSL_GUARDED_BY(mutex_);
  Deadline last_advance_ ABSL_GUARDED_BY(mutex_) = {};
  int64_t held_writes_ ABSL_GUARDED_BY(mutex_) = 0;   // The budget's count at that time.
  Deadline busy_until_ ABSL_GUARDED_BY(mutex_) = {};  // These two are for Activity.
  Deadline holding_until_ ABSL_GUARDED_BY(mutex_) = {};
  std::optional<Periodic> timer_ ABSL_GUARDED_BY(mutex_);  // Started with the first cut.
};

}  // namespace embank
