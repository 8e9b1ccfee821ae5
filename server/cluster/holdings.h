#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "server/moves/receiver.h"
#include "server/moves/sender.h"
#include "server/storage/table_builder.h"

namespace embank {

// What a call must know of a table's entry.
struct Fence {
  uint64_t epoch = 0;  // That calls must name.
  bool staged = false;
  bool restoring = false;
  int64_t first_step = 0;
  uint64_t mirror = 0;
};

// By table ID. It leaves out the tables whose fence has its default values.
using Fences = absl::flat_hash_map<uint64_t, Fence>;
Fences FencesOf(const Catalog& catalog);

// What a new table has on `member`, beside the partitions that it owns.
TableExtras ExtrasFor(const TableEntry& entry, const Catalog& catalog, uint32_t member);

absl::Status NoSuchTable();
absl::Status RestoreUnderWay();

// What a shard holds under one version of the catalog: its tables, and the work that the catalog
// gives it. Once a shard has installed it, it is never changed, only replaced.
struct Holdings {
  Catalog catalog;
  Tables tables = {};
  std::shared_ptr<TableBuilder> builder = {};  // Of the pending table.
  std::shared_ptr<Sender> sender = {};         // If the catalog's move is from this shard.
  std::shared_ptr<Receiver> receiver = {};     // If it is to this shard.
  std::shared_ptr<Reservation> credit = {};    // While tables are being restored.
  Fences fences = FencesOf(catalog);

  // Whether the catalog's move has taken effect here.
  bool HasMoved() const;
  // The catalog's layout, or the next one if the move has taken effect here.
  Layout CurrentLayout() const;
  // Whether the shard with that instance has any partition in the current layout.
  bool HasPartitions(uint64_t instance) const;

  bool IsBuilding(uint64_t table_id) const { return builder && catalog.pending->id == table_id; }
  Fence FenceOf(uint64_t table_id) const;
  bool IsStaged(uint64_t table_id) const { return FenceOf(table_id).staged; }

  // Also finds the pending table once it is whole: the coordinator may have committed it without
  // reaching this shard yet. Null if there is no such table.
  std::shared_ptr<StoredTable> Find(uint64_t table_id) const;

  // The same, for a call that names `epoch`. ABORTED if that is not the table's.
  absl::StatusOr<std::shared_ptr<StoredTable>> FindForCall(uint64_t table_id,
                                                           std::optional<uint64_t> epoch) const;

  // Fails unless a write that names `mirror`, or 0 for none, may change the table.
  absl::Status CheckWriter(uint64_t table_id, uint64_t mirror) const;

  void StopMove() const;
};

// A table that keeps its rows in a restore, and gets the `lost` partitions back.
struct Refill {
  StoredTable* table;
  std::vector<uint32_t> lost;
};

// How a shard gets from its holdings to those under a new catalog.
struct Transition {
  // It lacks new work, and the tables that a restore has just staged.
  Holdings next;
  Tables gone = {};
  std::vector<Refill> refilled = {};

  bool LacksTables() const { return next.tables.size() < next.catalog.tables.size(); }

  // What it holds in between: `previous` without its move and the tables that are gone.
  Holdings Interim(const Holdings& previous) const;
};

// `previous` may be null. A member without partitions gets empty tables for those that it lacks.
absl::StatusOr<Transition> CarryOver(const Holdings* previous, const Catalog& catalog,
                                     uint32_t member, const TableMemory& memory);

}  // namespace embank
