// A table that is filled before it takes its name, by an import, a copy or a mirror.
#pragma once

#include <algorithm>
#include <cstdint>
#include <thread>
#include <utility>

#include <absl/status/status.h>
#include <embank/interrupt.h>

#include "client/admin/catalog_calls.h"
#include "client/routing/maybe_applied.h"
#include "common/base/exhaustion.h"
#include "common/base/text.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"

namespace embank::internal {

// Keeps renewing the lease on a staged table while it lives, however slowly it is filled.
class LeaseRenewer {
 public:
  LeaseRenewer(const Router& router, const TableEntry& table)
      : thread_([this, &router, table] { RenewUntilStopped(router, table); }) {}

  ~LeaseRenewer() {
    MutexLock lock(mutex_);
    stopping_ = true;
    lock.Unlock();
    stop_.NotifyOne();
    thread_.join();
  }

 private:
  void RenewUntilStopped(const Router& router, const TableEntry& table) {
    const InterruptScope scope([this] {
      MutexLock lock(mutex_);
      return stopping_;
    });
    while (SleepUntil(After(absl::Seconds(3)))) {
      CatchExhaustion("", [&] {
        Router brief(router, absl::Seconds(5));
        return CommitTables(brief, {table}, Commit::kNotYet).status;
      }).IgnoreError();
    }
  }

  // False if the thread is to stop.
  bool SleepUntil(Deadline deadline) {
    MutexLock lock(mutex_);
    while (!stopping_ && stop_.WaitUntil(mutex_, deadline)) {
    }
    return !stopping_;
  }

  Mutex mutex_;
  CondVar stop_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

// Drops a staged table unless it has been committed.
class Staging {
 public:
  Staging(Router& router, TableEntry entry)
      : router_(router), entry_(std::move(entry)), renewer_(router, entry_) {}

  ~Staging() {
    if (committed_) return;
    const InterruptScope even_if_interrupted([] { return false; });
    // If this fails, the table goes when its lease runs out.
    Router brief(router_, std::min(router_.timeout(), absl::Seconds(2)));
    CatchExhaustion("", [&] { return DropEntry(brief, entry_); }).IgnoreError();
  }

  absl::Status Commit(bool replace, int64_t step = 0) {
    TableEntry entry = entry_;
    entry.first_step = step;
    const Outcome outcome =
        CommitTables(router_, {entry}, replace ? Commit::kReplacing : Commit::kUnderFreeNames);
    committed_ = !outcome.done || outcome.status.ok();
    const absl::Status status = AboutTable(entry_.spec.name, outcome.status);
    return outcome.done ? status : MarkMaybeApplied(status, "the table may have been created");
  }

 private:
  Router& router_;
  const TableEntry entry_;
  bool committed_ = false;
  LeaseRenewer renewer_;
};

}  // namespace embank::internal
