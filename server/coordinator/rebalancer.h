#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "server/cluster/shard.h"
#include "server/coordinator/catalog_publisher.h"
#include "server/coordinator/rebalance_plan.h"
#include "server/coordinator/rebalance_target.h"
#include "server/coordinator/recent_results.h"
#include "server/net/peers.h"

namespace embank {

// Decides the catalog's layout. It moves one partition at a time, by listing the move in the
// catalog and waiting for the sender to say how it ended. Not thread-safe.
//
// A shard becomes a member with its first move, and stops being one with its last. So however a
// rebalancing ends, the cluster depends on no shard that holds nothing.
class Rebalancer {
 public:
  // `patience` is how long it waits for a silent caller before another rebalancing may begin, and
  // how long it tries to tell a shard that it was removed.
  Rebalancer(Catalog& catalog, CatalogPublisher& publisher, RecentResults& results,
             const Shard& shard, Peers& peers, absl::Duration patience);

  // As Coordinator::Rebalance.
  Outcome Rebalance(uint64_t id, const MemberChange& change, std::optional<uint64_t> asked_at,
                    Deadline deadline);

  // Waits for the catalog's move, if it has one, and records how it ended. The outcome is done and
  // OK once there is no move, even if the move failed.
  Outcome AwaitMove(Deadline deadline);

  // Removes the members that hold no partition, except the coordinator. There must be no move.
  void DropEmptyMembers();

  // For when the catalog has been replaced. Forgets the rebalancing that was under way, and from
  // now on refuses requests that were made under a layout older than this.
  void Reset(uint64_t layout_version);

 private:
  // A rebalancing that has begun, and that its caller keeps asking about.
  struct Job {
    uint64_t id = 0;
    MemberChange change;
    RebalanceTarget target;
    Deadline expiry = {};  // Unless its caller asks again by then, another may take its place.
    int64_t moved = 0;
    int64_t unmoved = 0;
    absl::Status failure = {};
  };

  // Done and OK once job_ is the one with this ID.
  Outcome BeginJob(uint64_t id, const MemberChange& change, Deadline deadline);
  Outcome RunJob(Deadline deadline);
  absl::Status BeginMove(const std::vector<PlannedMove>& moves, Deadline deadline);
  void EndMove(const absl::Status& result);
  // After the last move, tells all shards, and hands over if the coordinator itself was removed.
  Outcome FinishJob(Deadline deadline);

  // The outcome of a step that failed, which is unfinished if trying again may help.
  Outcome OutcomeOf(const absl::Status& failure) const;
  // Has the caller ask again, and keeps its timeout from running out.
  Outcome AskAgain();

  Catalog& catalog_;
  CatalogPublisher& publisher_;
  RecentResults& results_;
  const Shard& shard_;
  Peers& peers_;
  const absl::Duration patience_;

  std::optional<Job> job_;
  uint64_t move_progress_ = 0;  // As the sender last reported it.
  // A request that was made under an older layout might undo a rebalancing that has ended since.
  uint64_t oldest_accepted_version_ = 0;
};

}  // namespace embank
