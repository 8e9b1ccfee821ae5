#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include <absl/status/status.h>

#include "common/threads/deadline.h"
#include "common/threads/mutex.h"

namespace embank {

// What the calls on a shard need to know of its part in a cluster with two copies. Thread-safe.
class CopyState {
 public:
  // With an empty name, the shard keeps the only copy of its rows.
  CopyState(std::string name, std::string zone) : name_(std::move(name)), zone_(std::move(zone)) {}

  bool is_replicated() const { return !name_.empty(); }
  const std::string& name() const { return name_; }
  const std::string& zone() const { return zone_; }

  // In BootTime.
  void SetReadableUntil(std::chrono::nanoseconds until) { readable_until_ = until; }
  absl::Status CheckLeases() const {
    if (!is_replicated() || BootTime() < readable_until_.load()) return absl::OkStatus();
    return absl::UnavailableError("it does not hear from its backups, and waits for a failover");
  }

  // For a shard that could not apply an entry. It serves nothing from then on.
  void Fail(const absl::Status& cause) {
    MutexLock lock(mutex_);
    failure_ = std::string(cause.message());
    has_failed_ = true;
  }
  std::string failure() const {
    if (!has_failed_) return "";
    MutexLock lock(mutex_);
    return failure_;
  }

  // Whether its failure loses rows.
  bool has_a_last_copy() const { return has_a_last_copy_; }
  void SetHasALastCopy(bool has) { has_a_last_copy_ = has; }

  bool machine_is_full() const { return machine_is_full_; }  // A moment ago.
  void SetMachineIsFull(bool full) { machine_is_full_ = full; }

  // Empty while the store works.
  std::string store_problem() const {
    MutexLock lock(mutex_);
    return store_problem_;
  }
  void SetStoreProblem(std::string problem) {
    MutexLock lock(mutex_);
    store_problem_ = std::move(problem);
  }

 private:
  const std::string name_;
  const std::string zone_;
  std::atomic<std::chrono::nanoseconds> readable_until_ = std::chrono::nanoseconds::max();
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> machine_is_full_ = false;
  std::atomic<bool> has_a_last_copy_ = !is_replicated();

  mutable Mutex mutex_;
  std::string failure_ ABSL_GUARDED_BY(mutex_);
  std::string store_problem_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank
