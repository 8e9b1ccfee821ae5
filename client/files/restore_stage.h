#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/files/restore_plan.h"
#include "client/files/restore_tables.h"

namespace embank::internal {

// A cluster in which a restore's tables are ready to be filled.
struct StagedRestore {
  Cluster cluster;
  bool fences_all = false;
  // For each of the tables. One that is to stay as it is has an entry that is not staged.
  std::vector<TableEntry> entries = {};
  std::vector<uint32_t> lost = {};

  // For the calls that fill the tables.
  Cluster WhileFilling() const;
  // The partitions of a table that are to be filled. Empty stands for all.
  std::span<const uint32_t> PartitionsOf(const TableEntry& entry) const;
};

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
  std::vector<TableEntry> MakeEntries(const RestorePlan& plan,
                                      const std::vector<RestoredTable>& tables) const;
  uint64_t IdFor(const RestorePlan& plan, const RestoredTable& table) const;
  absl::Status Begin(const RestorePlan& plan, const std::vector<TableEntry>& entries);
  void Tell(const RestorePlan& plan, const std::vector<RestoredTable>& tables) const;

  RestoreGoal goal_;
  std::multimap<std::string, TableEntry> open_;  // By name.
  const std::vector<std::string> origin_;
  const Notes on_note_;
  bool tight_ = false;
  const char* consequence_ = nullptr;
};

}  // namespace embank::internal
