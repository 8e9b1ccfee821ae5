#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "server/moves/receiver.h"
#include "server/moves/sender.h"
#include "server/storage/table_builder.h"

namespace embank {

// What a shard holds under one version of the catalog: its tables, and the work that the catalog
// gives it. Once a shard has installed it, it is never changed, only replaced.
struct Holdings {
  Catalog catalog;
  Tables tables = {};
  std::shared_ptr<TableBuilder> builder = {};  // Of the pending table.
  std::shared_ptr<Sender> sender = {};         // If the catalog's move is from this shard.
  std::shared_ptr<Receiver> receiver = {};     // If it is to this shard.

  // Whether the catalog's move has taken effect here.
  bool HasMoved() const;
  // The catalog's layout, or the next one if the move has taken effect here.
  Layout CurrentLayout() const;
  // Whether the shard with that instance has any partition in the current layout.
  bool HasPartitions(uint64_t instance) const;

  bool IsBuilding(uint64_t table_id) const { return builder && catalog.pending->id == table_id; }
  bool IsStaged(uint64_t table_id) const;

  // Also finds the pending table once it is whole: the coordinator may have committed it without
  // reaching this shard yet. Null if there is no such table.
  std::shared_ptr<StoredTable> Find(uint64_t table_id) const;

  void StopMove() const;
};

// The holdings of `member` under `catalog`, made of what it has in `previous`, which may be null.
// New work is not begun. A member without partitions gets empty tables for those that it lacks.
absl::StatusOr<Holdings> CarryOver(const Holdings* previous, const Catalog& catalog,
                                   uint32_t member, const TableMemory& memory);

}  // namespace embank
