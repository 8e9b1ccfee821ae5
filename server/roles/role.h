#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"

namespace embank {

// All that differs between shards that train, with one copy or two, and those that serve a
// checkpoint. Thread-safe.
class Role {
 public:
  virtual ~Role() = default;

  // A client asks it to make a cluster of `members`, which include this shard.
  virtual Outcome Form(const std::vector<Member>& members, uint32_t partitions,
                       Deadline deadline) = 0;

  // Another shard gives it the cluster's catalog. Returns how far it has got with the work that
  // this sets it, or why it does not take the catalog.
  virtual absl::StatusOr<Outcome> Sync(const Catalog& catalog, Deadline deadline) = 0;

  // Takes up unfinished work, before the first call is answered.
  virtual void Resume() = 0;

  // Ends its own work, and answers the calls that wait for that. Resume may follow.
  virtual void Halt() {}

  // PERMISSION_DENIED if it holds only weights, without the optimizers' state.
  virtual absl::Status CheckHasRecords() const = 0;
};

inline absl::Status ReadOnlyShardError() {
  return absl::PermissionDeniedError("it serves a checkpoint, and is read-only");
}

}  // namespace embank
