// Takes a shard through a planned restart: what it saves, and how a new shard takes that up.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "common/model/shipment.h"
#include "server/cluster/shard.h"

namespace embank {

// What a shard saves for a planned restart, beside its partitions.
struct SavedShard {
  uint64_t instance = 0;
  Catalog catalog;
  bool has_pending = false;  // The pending table is whole, and is saved too.
  bool moved = false;        // The catalog's move has taken effect here.
  uint64_t shipments = 0;    // If not 0, the move's partition is staged whole, and is saved too.
  std::vector<uint32_t> copies = {};  // With two copies, the partitions that it has whole.
};

// These two are for a shard that has halted. There is nothing to save unless it is in a cluster.
std::optional<SavedShard> SavedStateOf(const Shard& shard);
absl::Status SavePartitions(const Shard& shard, const SavedShard& saved,
                            const std::function<absl::Status(Shipment&)>& write);

// Gives the shipments that SavePartitions wrote, in order, and then nothing.
using ShipmentSource = absl::FunctionRef<absl::StatusOr<std::optional<Shipment>>()>;

// Fills a new shard that has the saved instance. It then waits for Proceed.
absl::Status LoadSavedShard(const SavedShard& saved, ShipmentSource read, Shard& shard);

}  // namespace embank
