#pragma once

#include <cstdint>
#include <span>

#include <absl/container/flat_hash_map.h>
#include <absl/time/time.h>

#include "common/threads/deadline.h"
#include "common/threads/mutex.h"

namespace embank {

// A client that fills a staged table keeps renewing its lease on it, which shows that the client is
// still there. The leases have a lock of their own, so that a renewal never waits for a long
// control operation. Thread-safe.
class StagingLeases {
 public:
  explicit StagingLeases(absl::Duration life) : life_(life) {}

  // Also starts a lease on a table that has none.
  void Renew(std::span<const uint64_t> table_ids) ABSL_LOCKS_EXCLUDED(mutex_) {
    MutexLock lock(mutex_);
    absl::erase_if(expiries_, [](const auto& lease) { return lease.second < Clock::now(); });
    for (const uint64_t id : table_ids) expiries_[id] = After(life_);
  }

  bool IsHeld(uint64_t table_id) const ABSL_LOCKS_EXCLUDED(mutex_) {
    MutexLock lock(mutex_);
    const auto found = expiries_.find(table_id);
    return found != expiries_.end() && Clock::now() <= found->second;
  }

 private:
  const absl::Duration life_;
  mutable Mutex mutex_;
  absl::flat_hash_map<uint64_t, Deadline> expiries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank
