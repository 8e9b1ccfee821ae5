#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "server/cluster/peers.h"
#include "server/cluster/shard.h"
#include "server/coordinator/rebalance_plan.h"

namespace embank {

// What creating a table does when its name is taken.
enum class IfExists { kFail, kKeepIfSame, kReplace };

// Runs a cluster's control operations, one at a time. Every shard has one; it acts only on the
// shard that the layout names. Thread-safe.
//
// An operation changes the catalog and hands the new version to every shard, which makes itself
// match. So messages may be lost, repeated or late, and a shard that missed some needs only the
// latest. Each method works until about `deadline`, and is called again until it is done.
class Coordinator {
 public:
  struct Options {
    absl::Duration abandon_after = absl::Seconds(5);  // A pending table that nobody asks about.
    absl::Duration repair_interval = absl::Milliseconds(500);
    absl::Duration staged_life = absl::Seconds(30);  // Without being renewed, outside a restore.
  };

  Coordinator(Shard& shard, Peers& peers, Options options);
  ~Coordinator();

  // `members` include this shard.
  Outcome Form(std::vector<Member> members, uint32_t partitions, Deadline deadline);

  Outcome CreateTable(const TableEntry& table, IfExists if_exists, Deadline deadline);

  // Ends an unfinished CreateTable with CANCELLED; otherwise reports how it ended.
  Outcome CancelCreate(uint64_t table_id, Deadline deadline);

  Outcome DropTable(uint64_t table_id, Deadline deadline);

  // Begins a restore on the shards of `layout`, which names this one as its coordinator. Unless
  // `replaced` is nothing, they hold the same partitions as before, and the tables stay but for
  // those and the staged ones.
  Outcome Reform(const Layout& layout, const std::optional<std::vector<std::string>>& replaced,
                 Deadline deadline);

  // Lists staged tables and ends a restore. `if_exists` is kFail or kReplace.
  Outcome Commit(uint64_t generation, const std::vector<uint64_t>& table_ids, IfExists if_exists,
                 Deadline deadline);

  // Keeps staged tables for another `staged_life`.
  void Renew(const std::vector<uint64_t>& table_ids);

  // A change of members. Those that are in the cluster already, or not in it, are passed over.
  struct Change {
    std::vector<Member> add;
    std::vector<uint64_t> remove;  // Instances.

    bool operator==(const Change&) const = default;
  };

  // Moves partitions until each shard has its share. If this shard is to go, it hands over on the
  // way, and its successor must be called for the rest. OUT_OF_RANGE if another may have ended
  // since the layout had the version `asked_at`.
  Outcome Rebalance(uint64_t id, const Change& change, std::optional<uint64_t> asked_at,
                    Deadline deadline);

  bool IsInCharge() const;

  // Takes up whatever the shard's catalog leaves to it, after a restart or a handover.
  void Wake();

 private:
  struct Rebalancing {
    uint64_t id = 0;
    Change change;
    std::vector<Member> shards = {};  // All that take part, each with its memory limit or 0.
    std::vector<int64_t> weights = {};
    Deadline expiry = {};  // Then another may begin.
    int64_t moved = 0;
    int64_t unmoved = 0;
    absl::Status failure = {};

    std::vector<PlannedMove> Plan(const Layout& layout) const;
  };

  // A shard that has been removed, and has yet to hear of it.
  struct Leaver {
    Member member;
    Deadline forget_at;
  };

  // The time that a step gets even when the one before it used up the caller's.
  static Deadline AtLeastBriefly(Deadline deadline) {
    return std::max(deadline, After(absl::Milliseconds(100)));
  }

  // Runs `operation` under mutex_, unless this is not the coordinator or is busy until `deadline`.
  Outcome Exclusively(Deadline deadline, absl::FunctionRef<Outcome()> operation);
  // The same, once no partition is moving.
  Outcome BetweenMoves(Deadline deadline, absl::FunctionRef<Outcome()> operation);

  // These need mutex_.
  bool CatchUp();  // With the shard's catalog. Returns whether this is the coordinator.
  absl::Status ClaimAll(std::vector<Member> members, uint64_t generation, Deadline deadline);
  std::optional<absl::Status> SettleWithoutBuilding(const TableEntry& table, IfExists if_exists);
  Outcome Build(const TableEntry& table, Deadline deadline);
  absl::Status Unstage(const std::vector<uint64_t>& table_ids, IfExists if_exists);
  Outcome Deliver(Deadline deadline);
  void AbandonPending();
  void DropLapsedTables();
  void Remember(uint64_t table_id, const absl::Status& result);
  std::optional<absl::Status> Recall(uint64_t table_id) const;

  // These need mutex_ too, and are in coordinator_moves.cc.
  absl::StatusOr<Rebalancing> Survey(uint64_t id, const Change& change, Deadline deadline);
  Outcome MoveAll(Deadline deadline);
  absl::Status BeginMove(const std::vector<PlannedMove>& plan, Deadline deadline);
  Outcome SettleMove(Deadline deadline);  // Done and OK once there is none.
  void EndMove(const absl::Status& result);
  void DropEmptyMembers();
  Outcome Conclude(Deadline deadline);

  // Hands `catalog` to every shard, and returns each member's outcome. Needs no lock.
  std::vector<absl::StatusOr<Outcome>> Broadcast(const Catalog& catalog, Deadline deadline);
  // The same, with their outcomes combined.
  Outcome Publish(const Catalog& catalog, Deadline deadline);
  Outcome Unfinished();  // What to tell a caller who must ask again.
  void RepairUntilStopped();
  std::optional<Catalog> Tend();  // What it is this shard's job to deliver, if anything.

  Shard& shard_;
  Peers& peers_;
  const Options options_;

  // Rises when any creation or move advances, so that callers waiting their turn keep waiting.
  std::atomic<uint64_t> progress_ = 0;

  std::timed_mutex mutex_;  // Guards the next five. Held for a whole call.
  std::optional<Catalog> catalog_;
  Deadline pending_expiry_ = {};
  uint64_t work_done_ = 0;  // On the pending table or the move.
  std::optional<Rebalancing> rebalancing_;
  uint64_t rebalanced_at_ = 0;  // The layout's version when one last ended, or when it took charge.
  // How recent operations ended, so that a late repeat gets the same answer and does nothing.
  std::deque<std::pair<uint64_t, absl::Status>> results_;

  std::mutex repair_mutex_;  // Guards the next six. Taken after mutex_.
  std::vector<Leaver> leavers_;
  absl::flat_hash_map<uint64_t, Deadline> renewed_until_;  // For staged tables.
  absl::Status obstacle_;       // Why the last catalog sent did not reach every shard.
  bool repair_wanted_ = false;  // Work is under way, or a shard may lack the catalog.
  // The generation and version of the latest catalog that every shard has or will never take.
  std::pair<uint64_t, uint64_t> delivered_;
  bool stopping_ = false;
  std::condition_variable repair_wake_;
  std::thread repair_thread_;
};

}  // namespace embank
