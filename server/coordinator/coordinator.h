#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/cluster/shard.h"
#include "server/coordinator/catalog_publisher.h"
#include "server/coordinator/control.h"
#include "server/coordinator/rebalance_target.h"
#include "server/coordinator/rebalancer.h"
#include "server/coordinator/recent_results.h"
#include "server/coordinator/repair_loop.h"
#include "server/coordinator/staging_leases.h"
#include "server/coordinator/table_directory.h"
#include "server/net/peers.h"

namespace embank {

// Owns the catalog of a cluster with one copy, and runs the operations that change it, one at a
// time. Thread-safe.
//
// An operation changes the catalog and sends the new version to every shard, which makes itself
// match. So messages may be lost, repeated or late, and a shard that missed some needs only the
// latest. Each method works until about `deadline`, and is called again until it is done. If its
// caller goes away, repairs in the background finish or undo what it began.
class Coordinator final : public Control {
 public:
  Coordinator(Shard& shard, Peers& peers, Options options);

  // Makes a cluster of blank shards, with this one as its coordinator. `members` include it.
  Outcome Form(std::vector<Member> members, uint32_t partitions, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);

  Outcome Reform(const Reformation& reformation, Deadline deadline) override;
  Outcome Stage(uint64_t generation, const Staging& staging, Deadline deadline) override;
  Outcome CreateTable(const TableEntry& table, IfExists if_exists, Deadline deadline) override;
  Outcome CancelCreate(uint64_t table_id, Deadline deadline) override;
  Outcome DropTable(uint64_t table_id, Deadline deadline) override;
  Outcome Commit(uint64_t generation, const Commitment& commitment, Deadline deadline) override;
  void Renew(const std::vector<uint64_t>& table_ids) override { leases_.Renew(table_ids); }
  Outcome Rebalance(uint64_t id, const Change& change, std::optional<uint64_t> asked_at,
                    Deadline deadline) override;
  bool IsInCharge() const override;

  // Takes up whatever the shard's catalog leaves to it, after a restart or a handover.
  void Wake() { repair_loop_.Request(); }

 private:
  // Runs `operation` under mutex_, unless this is not the coordinator or is busy until `deadline`.
  Outcome Exclusively(Deadline deadline, absl::FunctionRef<Outcome()> operation)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // The same, once no partition is moving.
  Outcome BetweenMoves(Deadline deadline, absl::FunctionRef<Outcome()> operation)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns false unless the shard's copy of the catalog names it as the coordinator. If that copy
  // is the later one, as after a restart or a handover, it replaces catalog_.
  bool TakeCharge() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Makes catalog_ the first of the restore's generation, unless it is already. It does not
  // publish it.
  Outcome BeginRestore(const Reformation& reformation, Deadline deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void Repair() ABSL_LOCKS_EXCLUDED(mutex_);
  // Ends the work that callers have left. Returns the catalog that this shard must see delivered,
  // if there is one.
  std::optional<Catalog> CleanUp() ABSL_LOCKS_EXCLUDED(mutex_);

  Shard& shard_;
  Peers& peers_;
  CatalogPublisher publisher_;
  StagingLeases leases_;

  // An operation holds it throughout, also while it calls shards, so it comes before every other
  // lock. Those of publisher_, leases_ and repair_loop_ are never held while another is taken.
  TimedMutex mutex_;
  Catalog catalog_ ABSL_GUARDED_BY(mutex_);  // Of generation 0 until it first takes charge.
  RecentResults results_ ABSL_GUARDED_BY(mutex_);
  TableDirectory tables_ ABSL_GUARDED_BY(mutex_);
  Rebalancer rebalancer_ ABSL_GUARDED_BY(mutex_);

  RepairLoop repair_loop_;  // It is last, so that its thread ends before anything else goes.
};

}  // namespace embank
