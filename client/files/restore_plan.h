// Which shards a restore goes onto, and whom it fences. Nothing here changes a shard.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include "client/routing/cluster.h"

namespace embank::internal {

struct RestoreGoal {
  std::vector<std::string> addresses;  // That the client was given.
  Cluster own;                         // As the client knows it.
  absl::flat_hash_set<std::string> names;
  bool lost_only = false;
  absl::flat_hash_set<uint64_t> given_up = {};  // Silent members that have been waited for before.
};

struct RestorePlan {
  Cluster cluster;                  // As it will be.
  std::vector<ShardReport> shards;  // As they are now, in the order of the new members.
  // The tables that hold their names now, with their highest steps.
  absl::flat_hash_map<std::string, TableReport> known = {};
  bool keeps_other_tables = true;
  std::vector<std::string> dropped = {};  // The other tables, if they can be neither kept nor wait.

  // Why it draws a new generation, which fences every client. Empty if it does not.
  std::string why_it_fences_all = {};
  bool lost_only = false;
  std::vector<uint32_t> lost = {};  // With lost_only, the partitions that went with lost shards.
  // The other tables that lack those. They keep the rest of their rows for a later restore.
  std::vector<std::string> waiting = {};
  std::vector<uint64_t> silent = {};  // The instances of old members that did not answer.

  bool KnowsEpochs() const;  // Whether all its shards do.
  void FenceAll(std::string why);

  // Whether the table keeps the rows of the partitions that are not lost.
  bool KeepsRowsOf(const std::string& name) const;
  // For such a table. It may still lack some from an earlier loss.
  std::vector<uint32_t> LostBy(const std::string& name) const;
};

// A cluster that has lost no rows keeps its members if the addresses are all among them. Otherwise
// the new cluster is exactly those shards; with lost_only, the surviving members too.
absl::StatusOr<RestorePlan> PlanRestore(const RestoreGoal& goal);

}  // namespace embank::internal
