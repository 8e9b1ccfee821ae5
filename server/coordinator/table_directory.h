#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "server/coordinator/publisher.h"
#include "server/coordinator/recent_results.h"
#include "server/coordinator/staging_leases.h"

namespace embank {

// What creating a table does when its name is taken.
enum class IfExists { kFail, kKeepIfSame, kReplace };

struct Commitment {
  std::vector<uint64_t> table_ids;
  IfExists if_exists = IfExists::kFail;  // Or kReplace.
  uint64_t epoch = 0;                    // That they all have.
  int64_t first_step = 0;                // These two raise the tables' own.
  uint64_t mirror = 0;
};

// How a restore that touches only its own tables begins.
struct Staging {
  std::vector<TableEntry> tables;
  // The tables that it has counted when it found that its own fit, and the bytes left for others.
  absl::flat_hash_set<uint64_t> counted = {};
  int64_t spare_bytes = INT64_MAX;
};

// The catalog's tables without those whose names `staged` takes, and then `staged`.
absl::StatusOr<std::vector<TableEntry>> WithStaged(const Catalog& catalog,
                                                   const std::vector<TableEntry>& staged);

// The tables that hold their names, except those with these. Any that a restore had yet to refill
// must then be restored whole.
std::vector<TableEntry> TablesExcept(const Catalog& catalog, const std::vector<std::string>& names);

// Decides which tables the catalog lists, and publishes each change. Not thread-safe.
//
// A new table is pending while the shards build it, and only one can be pending. Once all shards
// have built it, it is listed. An imported table is then staged, which hides it until its client
// has filled and committed it. A restore's tables need no building, and are staged at once.
//
// Create, Stage, Drop and Commit must not be called while a partition is moving.
class TableDirectory {
 public:
  // A pending table is abandoned when nobody has asked about it for `abandon_after`.
  TableDirectory(Catalog& catalog, Publisher& publisher, RecentResults& results,
                 StagingLeases& leases, absl::Duration abandon_after);

  Outcome Create(const TableEntry& table, IfExists if_exists, Deadline deadline);

  // Ends an unfinished Create with CANCELLED; otherwise reports how it ended.
  Outcome CancelCreate(uint64_t table_id, Deadline deadline);

  // Puts a restore's tables, which share an epoch, in the place of those with their names. If a
  // shard has no room for them, those that keep no rows are dropped.
  Outcome Stage(const Staging& staging, Deadline deadline);

  Outcome Drop(uint64_t table_id, Deadline deadline);

  // Makes all these staged tables visible, or none, and ends a restore.
  Outcome Commit(const Commitment& commitment, Deadline deadline);

  // Gives the clients of the pending and the staged tables their full time again. It is for a
  // catalog that was taken over, which does not say when they were last heard from.
  void RestartTimers();

  // These drop tables whose clients have fallen silent, and leave the publishing to the caller.
  void DropExpiredPending();
  void DropExpiredStaged();

  // Does for the latest Stage what its client's next call would, in case that has gone.
  void DropRestoredIfRefused();

 private:
  // The result of creating `table`, if that needs nothing to be built.
  std::optional<absl::Status> ResultWithoutBuilding(const TableEntry& table,
                                                    IfExists if_exists) const;
  Outcome BuildPending(Deadline deadline);
  // Takes the pending table out of that state. Returns the result for its client.
  absl::Status FinishPending(const absl::Status& built);
  void AbandonPending();
  void DropImportsOf(const std::string& name);
  absl::Status Unstage(const Commitment& commitment);

  Catalog& catalog_;
  Publisher& publisher_;
  RecentResults& results_;
  StagingLeases& leases_;
  const absl::Duration abandon_after_;

  Deadline pending_expiry_ = {};
  uint64_t pending_progress_ = 0;  // As the shards last reported it.
};

}  // namespace embank
