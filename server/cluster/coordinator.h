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

#include "common/catalog.h"
#include "common/deadline.h"
#include "common/outcome.h"
#include "server/cluster/peers.h"
#include "server/cluster/shard.h"

namespace embank {

// What creating a table does when its name is taken.
enum class IfExists { kFail, kKeepIfSame, kReplace };

// Runs a cluster's control operations, one at a time. Every shard has one; it acts only on the
// shard that formed the cluster. Thread-safe.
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

  // Begins a restore on the shards of `layout`, which names this one as its coordinator. If they
  // hold the same partitions as before, the tables stay, but for the `replaced` and the staged
  // ones.
  Outcome Reform(const Layout& layout, const std::vector<std::string>& replaced, Deadline deadline);

  // Lists staged tables and ends a restore. `if_exists` is kFail or kReplace.
  Outcome Commit(uint64_t generation, const std::vector<uint64_t>& table_ids, IfExists if_exists,
                 Deadline deadline);

  // Keeps staged tables for another `staged_life`.
  void Renew(const std::vector<uint64_t>& table_ids);

 private:
  // Runs `operation` under mutex_, unless this is not the coordinator or is busy until `deadline`.
  template <typename Operation>
  Outcome Exclusively(Deadline deadline, Operation operation);

  // These need mutex_.
  absl::Status ClaimAll(std::vector<Member> members, uint64_t generation, Deadline deadline);
  std::optional<absl::Status> SettleWithoutBuilding(const TableEntry& table, IfExists if_exists);
  Outcome Build(const TableEntry& table, Deadline deadline);
  absl::Status Unstage(const std::vector<uint64_t>& table_ids, IfExists if_exists);
  Outcome Deliver(Deadline deadline);
  void AbandonPending();
  void DropLapsedTables();
  void Remember(uint64_t table_id, const absl::Status& result);
  std::optional<absl::Status> Recall(uint64_t table_id) const;

  // Hands `catalog` to every shard, and combines their outcomes. Needs no lock.
  Outcome Publish(const Catalog& catalog, Deadline deadline);
  Outcome Unfinished();  // What to tell a caller who must ask again.
  void RepairUntilStopped();

  Shard& shard_;
  Peers& peers_;
  const Options options_;

  // Rises when any table's creation advances, so that callers waiting their turn keep waiting.
  std::atomic<uint64_t> progress_ = 0;

  std::timed_mutex mutex_;  // Guards the next four. Held for a whole call.
  std::optional<Catalog> catalog_;
  Deadline pending_expiry_ = {};
  uint64_t pending_rows_ = 0;  // Initialized so far.
  // How recent creations ended, so that a late repeat gets the same answer and builds nothing.
  std::deque<std::pair<uint64_t, absl::Status>> results_;

  std::mutex repair_mutex_;  // Guards the next five. Taken after mutex_.
  absl::flat_hash_map<uint64_t, Deadline> renewed_until_;  // For staged tables.
  absl::Status obstacle_;  // Why the last catalog sent did not reach every shard.
  bool repair_wanted_ =
      false;  // A table is pending or staged, or a shard may lack the latest catalog.
  uint64_t delivered_version_ = 0;  // The latest that every shard has or will never take.
  bool stopping_ = false;
  std::condition_variable repair_wake_;
  std::thread repair_thread_;
};

}  // namespace embank
