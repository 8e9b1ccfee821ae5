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
#include "server/coordinator/rebalance_target.h"
#include "server/coordinator/rebalancer.h"
#include "server/coordinator/recent_results.h"
#include "server/coordinator/repair_loop.h"
#include "server/coordinator/staging_leases.h"
#include "server/coordinator/table_directory.h"
#include "server/net/peers.h"

namespace embank {

// Owns a cluster's catalog, and runs the operations that change it, one at a time. Every shard has
// one, but it acts only on the shard that the layout names. Thread-safe.
//
// An operation changes the catalog and sends the new version to every shard, which makes itself
// match. So messages may be lost, repeated or late, and a shard that missed some needs only the
// latest. Each method works until about `deadline`, and is called again until it is done. If its
// caller goes away, repairs in the background finish or undo what it began.
class Coordinator {
 public:
  struct Options {
    // How long a pending table or a rebalancing outlives its caller's last call.
    absl::Duration abandon_after = absl::Seconds(5);
    absl::Duration repair_interval = absl::Milliseconds(500);
    absl::Duration staged_life = absl::Seconds(30);  // Without being renewed, outside a restore.
  };

  using Change = MemberChange;

  // How a restore that fences all clients begins.
  struct Reformation {
    Layout layout;  // It names this shard as its coordinator.
    // Without these, all tables go. With them, the shards hold the same partitions as before, and
    // only unfinished imports and the tables with these names go.
    std::optional<std::vector<std::string>> replaced = {};
    std::vector<TableEntry> staged = {};  // A released client creates them one by one instead.
    std::vector<uint32_t> lost = {};      // As in Catalog.
  };

  Coordinator(Shard& shard, Peers& peers, Options options);

  // Makes a cluster of blank shards, with this one as its coordinator. `members` include it.
  Outcome Form(std::vector<Member> members, uint32_t partitions, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);

  Outcome Reform(const Reformation& reformation, Deadline deadline) ABSL_LOCKS_EXCLUDED(mutex_);

  // Begins a restore that touches only these tables.
  Outcome Stage(uint64_t generation, const Staging& staging, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);

  Outcome CreateTable(const TableEntry& table, IfExists if_exists, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Ends an unfinished CreateTable with CANCELLED; otherwise reports how it ended.
  Outcome CancelCreate(uint64_t table_id, Deadline deadline) ABSL_LOCKS_EXCLUDED(mutex_);

  Outcome DropTable(uint64_t table_id, Deadline deadline) ABSL_LOCKS_EXCLUDED(mutex_);

  // Makes staged tables visible and ends a restore.
  Outcome Commit(uint64_t generation, const Commitment& commitment, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Keeps staged tables for another `staged_life`. It does not wait for other operations.
  void Renew(const std::vector<uint64_t>& table_ids) { leases_.Renew(table_ids); }

  // Moves partitions until each shard has its share. If this shard is to go, it hands over on the
  // way, and its successor must be called for the rest. OUT_OF_RANGE if another rebalancing may
  // have ended since the layout had the version `asked_at`.
  Outcome Rebalance(uint64_t id, const Change& change, std::optional<uint64_t> asked_at,
                    Deadline deadline) ABSL_LOCKS_EXCLUDED(mutex_);

  bool IsInCharge() const;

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
