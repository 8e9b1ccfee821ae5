#pragma once

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/net/peers.h"

namespace embank {

// Gets a coordinator's catalog to every shard, this one included, and keeps track of what holds the
// cluster up.
class Publisher {
 public:
  virtual ~Publisher() = default;

  // Sends `catalog`, and waits until about `deadline` for the work that it lists: its pending table
  // or its move. Returns how far each member has got, or why it did not take the catalog.
  virtual std::vector<absl::StatusOr<Outcome>> Broadcast(const Catalog& catalog,
                                                         Deadline deadline) = 0;

  // The same, with the members' outcomes combined.
  Outcome Publish(const Catalog& catalog, Deadline deadline) {
    return Combine(Broadcast(catalog, deadline));
  }

  // The same, but it is done as soon as every member has the catalog, even if they are still
  // building another client's table.
  virtual Outcome Deliver(const Catalog& catalog, Deadline deadline) = 0;

  // A caller gives up once the progress stands still. There is one count for all operations, so
  // that a caller who is waiting its turn keeps waiting while the one before it advances.
  void NoteProgress() { ++progress_; }
  uint64_t progress() const { return progress_; }

  // The answer for a caller who must ask again. It has the progress and, if the last catalog did
  // not reach a member, the reason. Any thread may ask.
  Outcome Unfinished() const {
    MutexLock lock(obstacle_mutex_);
    return Outcome::Waiting(obstacle_, progress_);
  }

 protected:
  void SetObstacle(absl::Status obstacle) {
    MutexLock lock(obstacle_mutex_);
    obstacle_ = std::move(obstacle);
  }

 private:
  std::atomic<uint64_t> progress_ = 0;
  mutable Mutex obstacle_mutex_;
  absl::Status obstacle_ ABSL_GUARDED_BY(obstacle_mutex_);
};

}  // namespace embank
