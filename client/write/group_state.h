#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <embank/client.h>

#include "client/batch/arguments.h"
#include "client/batch/data_options.h"
#include "client/routing/router.h"
#include "common/threads/mutex.h"
#include "common/wire/value_type.h"

namespace embank::v1 {
class GroupRequest;
}

namespace embank::internal {

class WriteBatch;

// What a Group and its copies share: the rank's standing with the shards. Thread-safe.
class GroupState {
 public:
  GroupState(std::string name, GroupOptions options) : name_(std::move(name)), options_(options) {}

  const std::string& name() const { return name_; }
  const GroupOptions& options() const { return options_; }

  // `now` is from the client's WriterPool.
  absl::Status Update(Router& router, std::span<const WriteArguments> writes,
                      const DataOptions& options, uint32_t now);

 private:
  v1::GroupRequest Header() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Join(Router& router, std::span<TableState* const> tables)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // One update, across its attempts.
  struct Step {
    std::span<const WriteArguments> writes;
    wire::ValueType value_type;
    uint32_t begun;
    std::vector<int64_t> numbers = {};  // For each table, once they have been taken.
    bool has_sent = false;              // A part that may have had an effect.
    bool has_sent_bags = false;
  };

  absl::Status Attempt(Router& router, Step& step, bool may_pool)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status SendRuns(Router& router, WriteBatch& batch, uint32_t runs, Step& step)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const GroupOptions options_;

  Mutex mutex_;  // Held for a whole update.
  // The generation in which the next two hold. 0 after a failure.
  uint64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t join_id_ ABSL_GUARDED_BY(mutex_) = 0;
  // The last round that was applied, by a table's ID and epoch.
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, uint64_t> rounds_ ABSL_GUARDED_BY(mutex_);
  // Gradients go unpooled until then, because a shard was too old for bags.
  Deadline no_bags_until_ ABSL_GUARDED_BY(mutex_) = {};
};

}  // namespace embank::internal
