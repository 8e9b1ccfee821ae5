#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <embank/client.h>

#include "client/batch/arguments.h"
#include "client/routing/router.h"
#include "common/threads/mutex.h"
#include "common/wire/value_type.h"

namespace embank::v1 {
class GroupRequest;
}

namespace embank::internal {

class Delivery;
class WriteBatch;

// What a Group and its copies share: the rank's standing with the shards. Thread-safe.
class GroupState {
 public:
  GroupState(std::string name, GroupOptions options) : name_(std::move(name)), options_(options) {}

  const std::string& name() const { return name_; }
  const GroupOptions& options() const { return options_; }

  absl::Status Update(Router& router, std::span<const WriteArguments> writes,
                      wire::ValueType value_type);

 private:
  v1::GroupRequest Header() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Join(Router& router, std::span<TableState* const> tables)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Send(const WriteBatch& batch, std::span<const int64_t> steps, Delivery& delivery)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const GroupOptions options_;

  Mutex mutex_;  // Held for a whole update.
  // The generation in which the next two hold. 0 after a failure.
  uint64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t join_id_ ABSL_GUARDED_BY(mutex_) = 0;
  // The last round that was applied, by table ID.
  absl::flat_hash_map<uint64_t, uint64_t> rounds_ ABSL_GUARDED_BY(mutex_);
  // Whether this update has sent a part that may have had an effect.
  bool has_sent_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace embank::internal
