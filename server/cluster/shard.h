#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "common/catalog.h"
#include "common/deadline.h"
#include "common/outcome.h"
#include "server/storage/table_builder.h"

namespace embank {

struct ShardOptions {
  int64_t memory_limit = 0;
  AvailableMemory available_memory = {};
  std::string advertised_address = {};
  uint32_t wanted_partitions = 0;
  Device* device = &HostDevice();  // It outlives the shard.
};

// One shard's place in its cluster, and the tables that follow from it. Thread-safe.
class Shard {
 public:
  // What the shard holds under one version of the catalog. Never changed, only swapped.
  struct Snapshot {
    Catalog catalog;
    absl::flat_hash_map<uint64_t, std::shared_ptr<StoredTable>> tables;
    std::shared_ptr<TableBuilder> builder;  // Of the pending table.

    bool IsBuilding(uint64_t table_id) const { return builder && catalog.pending->id == table_id; }

    // Also finds the pending table once it is whole: the coordinator may have committed it without
    // reaching this shard yet. Null if there is no such table.
    std::shared_ptr<StoredTable> Find(uint64_t table_id) const;

    bool IsStaged(uint64_t table_id) const;
  };

  explicit Shard(ShardOptions options);

  uint64_t instance() const { return instance_; }

  uint64_t generation() const;  // 0 while it is blank.

  // Null while the shard is blank.
  std::shared_ptr<const Snapshot> snapshot() const;

  // The snapshot, or DATA_LOSS if the shard is not part of `generation`, or ABORTED if a restore
  // has replaced that or is under way.
  absl::StatusOr<std::shared_ptr<const Snapshot>> SnapshotOf(uint64_t generation) const;

  // DATA_LOSS if the device has failed. Ask after using a table, and before believing the result.
  absl::Status CheckDevice() const;

  // An empty `table_name` reports all tables.
  ShardReport Report(const std::string& table_name) const;

  // What its machine has left, unless its rows are on a GPU.
  std::optional<int64_t> AvailableOnMachine() const;

  // DATA_LOSS unless `instance` is this shard's.
  absl::Status CheckInstance(uint64_t instance) const;

  // Reserves a blank shard for a forming cluster. A claim lapses by itself, in case its coordinator
  // has died.
  absl::Status Claim(uint64_t generation);
  void Release(uint64_t generation);

  // Adopts `catalog` unless it has a later one: starts on its pending table, frees unlisted ones.
  absl::Status Adopt(const Catalog& catalog);

  // The state of the pending table; done if there is none.
  Outcome WaitForBuild(Deadline deadline) const;

 private:
  uint64_t ClaimedBy() const;  // 0 if unclaimed. Needs mutex_.
  void Install(Snapshot snapshot);

  const ShardOptions options_;
  const uint64_t instance_;
  MemoryBudget budget_;

  std::mutex membership_mutex_;  // Serializes Claim and Adopt. Taken before mutex_.
  mutable std::mutex mutex_;     // Guards all below, and is held only briefly.
  std::shared_ptr<const Snapshot> snapshot_;
  uint64_t claim_ = 0;
  Deadline claim_expiry_ = {};
  mutable std::once_flag failure_logged_;
};

}  // namespace embank
