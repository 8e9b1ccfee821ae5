#pragma once

#include <cstdint>
#include <optional>
#include <thread>

#include <absl/status/status.h>

#include "server/replication/shared_node.h"

namespace embank {

// Does a node's duties, so that its shard's tables match the roster. Thread-safe.
class Keeper {
 public:
  explicit Keeper(SharedNode& node) : node_(node) {}

  // Runs on a thread of its own until the node halts.
  void Start();
  void Join() { thread_ = {}; }

  // Does the duty that is due, if any. One thread at a time calls it.
  absl::Status DoDuty();

  // Waits until the shard has tried to adopt a roster of this version or later, and says how that
  // went.
  absl::Status Await(uint64_t version, Deadline deadline);

 private:
  absl::Status Do(const failover::Duty& duty);
  void StandAside(failover::SharedRoster roster);  // It may be null.
  void LogChanges(const failover::SharedRoster& latest);

  SharedNode& node_;
  std::jthread thread_;
  // Only DoDuty uses these.
  failover::SharedRoster logged_;
  std::optional<std::pair<failover::SharedRoster, failover::Node::Standing>> aside_;
  // The node's lock guards these.
  uint64_t tried_version_ = 0;
  absl::Status tried_;
};

}  // namespace embank
