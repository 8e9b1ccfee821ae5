// Which shards a restore goes onto, and whether it fits them. Nothing here changes a shard.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/routing/cluster.h"
#include "io/checkpoint/manifest.h"

namespace embank::internal {

struct RestorePlan {
  Cluster cluster;                  // In its new generation.
  std::vector<ShardReport> shards;  // As they are now, in the order of the new members.
  std::vector<TableEntry> known;    // The tables that the old cluster lists, staged ones too.
  bool keeps_other_tables = false;
};

// A cluster that has lost no rows keeps its members if `addresses` are all among them. Otherwise
// the new cluster is exactly those shards. `own` is the cluster as the caller knows it.
absl::StatusOr<RestorePlan> PlanRestore(const std::vector<std::string>& addresses,
                                        const Cluster& own, const io::Manifest& manifest,
                                        absl::Duration timeout);

// Fails, and names a shard to upgrade, unless every new member can hold every table.
absl::Status CheckHasFeatures(const RestorePlan& plan, const io::Manifest& manifest);

// `rows` has, for each of the manifest's tables, how many each new member gets.
absl::Status CheckFits(const RestorePlan& plan, const io::Manifest& manifest,
                       const std::vector<std::vector<int64_t>>& rows);

}  // namespace embank::internal
