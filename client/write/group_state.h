#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <embank/client.h>

#include "client/batch/arguments.h"
#include "client/routing/router.h"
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
  // These need mutex_.
  v1::GroupRequest Header() const;
  absl::Status Join(Router& router, std::span<TableState* const> tables);
  absl::Status Send(const WriteBatch& batch, std::span<const int64_t> steps, Delivery& delivery);

  const std::string name_;
  const GroupOptions options_;

  std::mutex mutex_;         // Guards all below, and is held for a whole update.
  uint64_t generation_ = 0;  // In which the next two hold. 0 after a failure.
  uint64_t token_ = 0;
  absl::flat_hash_map<uint64_t, uint64_t> rounds_;  // The last one applied, by table ID.
  bool has_sent_ = false;  // In this update, a part that may have had an effect.
};

}  // namespace embank::internal
