#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/time/time.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "server/coordinator/rebalance_target.h"
#include "server/coordinator/table_directory.h"

namespace embank {

// The operations that change a cluster's catalog. Every shard has them, but they act only on the
// one that the layout names. Each works until about `deadline`, and is called again until it is
// done. Thread-safe.
class Control {
 public:
  struct Options {
    // How long a pending table or a rebalancing outlives its caller's last call.
    absl::Duration abandon_after = absl::Seconds(5);
    absl::Duration repair_interval = absl::Milliseconds(500);
    absl::Duration staged_life = absl::Seconds(30);  // Without being renewed, outside a restore.
  };

  using Change = MemberChange;

  // How a restore that fences all clients begins.
  struct Reformation {
    Layout layout;                           // It names this shard as its coordinator.
    std::vector<std::string> replaced = {};  // The names of the restore's tables.
    // Otherwise all tables go. If so, the shards hold the same partitions as before, and only
    // unfinished imports and the replaced tables go.
    bool keeps_tables = false;
    std::vector<TableEntry> staged = {};  // A released client creates them one by one instead.
    std::vector<uint32_t> lost = {};      // As in Catalog.
  };

  virtual ~Control() = default;

  virtual Outcome Reform(const Reformation& reformation, Deadline deadline) = 0;

  // Begins a restore that touches only these tables.
  virtual Outcome Stage(uint64_t generation, const Staging& staging, Deadline deadline) = 0;

  virtual Outcome CreateTable(const TableEntry& table, IfExists if_exists, Deadline deadline) = 0;

  // Ends an unfinished CreateTable with CANCELLED; otherwise reports how it ended.
  virtual Outcome CancelCreate(uint64_t table_id, Deadline deadline) = 0;

  virtual Outcome DropTable(uint64_t table_id, Deadline deadline) = 0;

  // Makes staged tables visible and ends a restore.
  virtual Outcome Commit(uint64_t generation, const Commitment& commitment, Deadline deadline) = 0;

  // Keeps staged tables for another `staged_life`. It does not wait for other operations.
  virtual void Renew(const std::vector<uint64_t>& table_ids) = 0;

  // Moves partitions until each shard has its share. If this shard is to go, it hands over on the
  // way, and its successor must be called for the rest. OUT_OF_RANGE if another rebalancing may
  // have ended since the layout had the version `asked_at`.
  virtual Outcome Rebalance(uint64_t id, const Change& change, std::optional<uint64_t> asked_at,
                            Deadline deadline) = 0;

  virtual bool IsInCharge() const = 0;
};

}  // namespace embank
