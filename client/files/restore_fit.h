// Whether a restore's tables fit its shards.
#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "client/files/restore_plan.h"
#include "client/files/restore_tables.h"

namespace embank::internal {

// Growing tables are packed tight only if they must be, because their indexes then all grow again
// with the first new keys.
enum class Packing { kLoose, kTight };

struct Fit {
  Packing packing;
  int64_t spare_bytes;  // On the fullest shard.
};

// Fails, and names a shard to upgrade, unless every new member can hold every table.
absl::Status CheckHasFeatures(const RestorePlan& plan, const std::vector<RestoredTable>& tables);

// RESOURCE_EXHAUSTED unless they fit. A growing table whose rows have not been counted takes no
// room. If no other table is in the way, it may first deal the partitions by the shards' limits.
absl::StatusOr<Fit> FitTables(RestorePlan& plan, const std::vector<RestoredTable>& tables);

}  // namespace embank::internal
