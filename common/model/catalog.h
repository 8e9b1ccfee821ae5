#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <embank/table_spec.h>

#include "common/model/layout.h"

namespace embank {

struct TableEntry {
  uint64_t id = 0;  // Random, so that a late write misses a table re-created under the same name.
  TableSpec spec;   // Its seed is set.
  // It is being restored or imported, and is not listed until that is committed.
  bool staged = false;
  int64_t first_step = 0;
  // Drawn anew by each restore of the table. Calls name it, which fences those from before.
  uint64_t epoch = 0;
  // It is staged by a restore that has an epoch. Only then does a staged table hold its name.
  bool restoring = false;
  // It has its rows, except in the `lost` partitions, and a restore is to fill only those.
  bool keeps_rows = false;
  std::vector<uint32_t> lost = {};
  uint64_t mirror = 0;  // The token of the mirror that keeps it. Nobody else may write to it.
  uint64_t salt = 0;    // With two copies, both order their keys by it. A restore draws a new one.

  // The epoch that a call must name. Only the restore itself inverts it.
  uint64_t EpochOfCalls() const { return restoring ? ~epoch : epoch; }
  bool HoldsItsName() const { return !staged || restoring; }
};

// One partition on its way from its owner to another member. Only the sender says how it ended.
struct Move {
  uint64_t number = 0;  // The version of the catalog that began it.
  uint32_t partition = 0;
  uint32_t to = 0;
  bool pack = false;  // It is the sender's last, which then frees the memory between its rows.

  bool operator==(const Move&) const = default;
};

// What a cluster with two copies has beyond its layout, whose owners are the primaries.
struct Protection {
  static constexpr uint32_t kNoBackup = UINT32_MAX;

  uint64_t version = 0;         // Of the roster that it comes from.
  uint64_t tables_version = 0;  // When the tables last changed.
  int64_t failovers = 0;
  bool lacks_room = false;                // For a copy that it needs.
  bool has_its_share = false;             // This shard does.
  std::vector<uint32_t> backups = {};     // By partition, an index into the layout's members.
  std::vector<std::string> missing = {};  // Addresses at which it waits for a shard.
  // The rest are only in a shard's report.
  std::string name = {};
  std::string zone = {};
  std::string store_problem = {};

  std::vector<uint32_t> BackupsOf(uint32_t member) const {
    std::vector<uint32_t> partitions;
    for (uint32_t partition = 0; partition < backups.size(); ++partition) {
      if (backups[partition] == member) partitions.push_back(partition);
    }
    return partitions;
  }
};

// All that the coordinator decides. It gives each shard a copy, and the highest version wins.
struct Catalog {
  uint64_t version = 0;
  Layout layout;
  std::vector<TableEntry> tables;
  std::optional<TableEntry> pending;  // Being built on the shards; clients do not see it yet.
  bool restoring = false;
  std::optional<Move> move = {};    // While there is one, the tables stay as they are.
  std::vector<uint32_t> lost = {};  // While restoring: the partitions that went with lost shards.
  std::optional<Protection> protection = {};

  // Whether the member has the partition, as its owner or its backup.
  bool Gives(uint32_t member, uint32_t partition) const {
    return layout.OwnerOf(partition) == member ||
           (protection && protection->backups[partition] == member);
  }
};

// One shard's share of one table.
struct TableReport {
  TableEntry entry;
  int64_t step = 0;
  int64_t stored_rows = 0;
  int64_t memory_used = 0;
  bool has_unfenced_clients = false;  // Which name no epoch, so that only a generation fences them.
  int64_t removed_rows = 0;           // To stay within max_rows.
};

// What a shard says about itself.
struct ShardReport {
  uint64_t instance = 0;
  std::string advertised_address;  // Empty unless it was given one.
  uint32_t wanted_partitions = 0;  // 0 unless it was given a number.
  bool claimed = false;            // A cluster is forming with it.
  std::optional<Layout> layout;    // Absent while it is blank.
  std::string device;
  std::string simd;
  int64_t memory_used = 0;
  int64_t memory_limit = 0;
  std::vector<TableReport> tables;
  std::string failure = {};  // Why it has no rows: its device failed, or its checkpoint did.
  bool restoring = false;
  std::optional<int64_t> memory_available = {};  // On its machine, if its rows are there.
  // While it is blank: the cluster that it was removed from, or whose rows it has lost.
  std::optional<Layout> last_layout = {};
  uint64_t checkpoint = 0;                 // If it serves one, its fingerprint.
  std::vector<std::string> features = {};  // See common/model/features.h.
  uint32_t time = 0;          // Its clock, in seconds since 1970. 0 from a shard of release 0.1.0.
  int64_t waiting_bytes = 0;  // Of groups' parts that wait for other ranks.
  bool has_cuts = false;
  std::vector<uint32_t> lost = {};            // As in its catalog.
  std::optional<Protection> protection = {};  // If it was started with --replicas 2.
};

}  // namespace embank
