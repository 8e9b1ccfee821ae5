#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/files/restore_fit.h"
#include "client/files/restore_plan.h"
#include "client/files/restore_tables.h"

namespace embank::internal {

// A cluster in which a restore's tables are ready to be filled.
struct StagedRestore {
  Cluster cluster;
  bool fences_all = false;
  // For each of the tables. One that is to stay as it is has an entry that is not staged.
  std::vector<TableEntry> entries = {};
  std::vector<TableEntry> unharmed = {};  // Other tables, which are staged but have lost no rows.

  // For the calls that fill the tables.
  Cluster WhileFilling() const;
};

// If so, they are in its `lost` partitions, or in all if it lists none.
inline bool HasRowsToFill(const TableEntry& entry) {
  return entry.staged && !(entry.keeps_rows && entry.lost.empty());
}

// The part of a restore that only rank 0 does: it chooses the shards, and replaces the tables on
// them by empty ones.
class RestoreStager {
 public:
  // `open` are the tables that the client has handles on, and `origin` is where the checkpoint was
  // saved from.
  RestoreStager(RestoreGoal goal, std::vector<TableEntry> open, std::vector<std::string> origin,
                Notes on_note);

  // Changes nothing. Fails if the tables cannot be restored, as far as their rows have been
  // counted. Returns the number of partitions.
  absl::StatusOr<uint32_t> Check(std::vector<RestoredTable> tables);

  absl::StatusOr<StagedRestore> Stage(std::vector<RestoredTable> tables);

  // What the user must know, if the restore fails now. Null if it has changed nothing.
  const char* consequence() const { return consequence_; }

 private:
  // Also leaves in `tables` only those to be filled, with the settings that they will have.
  absl::StatusOr<RestorePlan> Plan(std::vector<RestoredTable>& tables);
  // For `tables`, and then for those that wait.
  std::vector<TableEntry> MakeEntries(const RestorePlan& plan,
                                      const std::vector<RestoredTable>& tables) const;
  uint64_t IdFor(const RestorePlan& plan, const RestoredTable& table) const;
  absl::Status Begin(const RestorePlan& plan, const std::vector<TableEntry>& entries);
  // The last look at the cluster, and its first change. `tables` is as for Plan.
  absl::StatusOr<RestorePlan> PlanAndBegin(std::vector<RestoredTable>& tables,
                                           std::vector<TableEntry>& entries);
  void Tell(const RestorePlan& plan, const std::vector<RestoredTable>& tables) const;

  RestoreGoal goal_;
  std::multimap<std::string, TableEntry> open_;  // By name.
  const std::vector<std::string> origin_;
  const Notes on_note_;
  Fit fit_{};
  const char* consequence_ = nullptr;
};

}  // namespace embank::internal
