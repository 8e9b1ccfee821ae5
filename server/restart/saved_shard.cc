#include "server/restart/saved_shard.h"

#include <memory>
#include <utility>
#include <vector>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "server/moves/packer.h"

namespace embank {
namespace {

std::vector<uint32_t> OwnPartitions(const SavedShard& saved) {
  if (saved.catalog.protection) return saved.copies;
  const Layout& layout = saved.catalog.layout;
  const std::optional<Move>& move = saved.catalog.move;
  const uint32_t member = *layout.IndexOf(saved.instance);
  return (saved.moved ? layout.WithOwner(move->partition, move->to) : layout).PartitionsOf(member);
}

std::vector<TableEntry> SavedTables(const SavedShard& saved) {
  std::vector<TableEntry> entries = saved.catalog.tables;
  if (saved.has_pending) entries.push_back(*saved.catalog.pending);
  return entries;
}

absl::StatusOr<Tables> LoadTables(const SavedShard& saved, ShipmentSource read, Shard& shard) {
  const Layout& layout = saved.catalog.layout;
  const std::vector<uint32_t> partitions = OwnPartitions(saved);
  Tables tables;
  for (const TableEntry& entry : SavedTables(saved)) {
    auto table = StoredTable::Allocate(entry.spec, layout.partitioner(), partitions, shard.memory(),
                                       {{}, entry.id, entry.salt});
    EMBANK_RETURN_IF_ERROR(AboutTable(entry.spec.name, table.status()));
    for (const uint32_t partition : partitions) (*table)->SetCounted(partition, false);
    (*table)->marks().SetCounted(false);
    tables[entry.id] = *std::move(table);
  }
  while (true) {
    EMBANK_ASSIGN_OR_RETURN(const std::optional<Shipment> shipment, read());
    if (!shipment) break;
    if (shipment->partition >= layout.PartitionCount())
      return absl::DataLossError("it has a partition too many");
    // A backup may have gone past its limit, by what was in flight.
    const MemoryBudget& budget = shard.memory().budget;
    const Overdraft overdraft(saved.catalog.protection &&
                              budget.used() < budget.limit() + kMaxRequestBytes);
    EMBANK_RETURN_IF_ERROR(Unpack(*shipment, tables));
  }
  EMBANK_RETURN_IF_ERROR(shard.CheckDevice());
  for (const auto& [id, table] : tables) {
    for (const uint32_t partition : partitions) table->SetCounted(partition, true);
    table->marks().SetCounted(true);
  }
  return tables;
}

// Gives `holdings` the member's side of the catalog's move, if it has one, where the stop left it.
void ResumeMove(const SavedShard& saved, uint32_t member, Shard& shard, Holdings& holdings) {
  const Catalog& catalog = saved.catalog;
  if (!catalog.move) return;
  if (catalog.move->to == member) {
    Receiver::Stage stage =
        saved.shipments != 0 ? Receiver::Stage::kWhole : Receiver::Stage::kStaging;
    if (saved.moved) stage = Receiver::Stage::kActive;
    holdings.receiver = std::make_shared<Receiver>(shard.move_context(), catalog.move->partition,
                                                   holdings.tables, stage, saved.shipments);
  } else if (catalog.layout.OwnerOf(catalog.move->partition) == member) {
    // Beginning again would number new shipments as ones that the receiver has had.
    holdings.sender =
        std::make_shared<Sender>(shard.move_context(), catalog, holdings.tables,
                                 saved.moved ? Sender::Stage::kGivenUp : Sender::Stage::kAbandoned);
  }
}

}  // namespace

std::optional<SavedShard> SavedStateOf(const Shard& shard) {
  const std::shared_ptr<const Holdings> held = shard.holdings();
  if (!held) return std::nullopt;
  const bool staged = held->receiver && held->receiver->stage() == Receiver::Stage::kWhole;
  return SavedShard{shard.instance(), held->catalog, held->builder && held->builder->table(),
                    held->HasMoved(), staged ? held->receiver->shipments() : 0};
}

absl::Status SavePartitions(const Shard& shard, const SavedShard& saved,
                            const std::function<absl::Status(Shipment&)>& write) {
  Tables tables;
  for (const TableEntry& entry : SavedTables(saved))
    tables[entry.id] = shard.holdings()->Find(entry.id);
  std::vector<uint32_t> partitions = OwnPartitions(saved);
  const PartitionSet served(saved.catalog.layout.placement.PartitionCount(), partitions);
  if (saved.shipments != 0) partitions.push_back(saved.catalog.move->partition);
  for (const uint32_t partition : partitions) {
    Packer packer(tables, partition, write);
    EMBANK_RETURN_IF_ERROR(packer.AddAllRows());
    EMBANK_RETURN_IF_ERROR(packer.Complete(served));
  }
  return shard.CheckDevice();
}

absl::Status LoadSavedShard(const SavedShard& saved, ShipmentSource read, Shard& shard) {
  const Catalog& catalog = saved.catalog;
  const std::optional<uint32_t> member = catalog.layout.IndexOf(saved.instance);
  if (!member || (saved.has_pending && !catalog.pending) ||
      ((saved.moved || saved.shipments != 0) && !catalog.move))
    return absl::DataLossError("its state contradicts itself");

  Holdings holdings{catalog};
  EMBANK_ASSIGN_OR_RETURN(holdings.tables, LoadTables(saved, read, shard));
  if (saved.has_pending) {
    holdings.builder = std::make_shared<TableBuilder>(
        holdings.tables.extract(catalog.pending->id).mapped(), shard.memory());
  } else if (catalog.pending) {
    holdings.builder = std::make_shared<TableBuilder>(
        catalog.pending->spec, catalog.layout, *member, shard.memory(),
        ExtrasFor(*catalog.pending, catalog, *member));
  }
  ResumeMove(saved, *member, shard, holdings);
  shard.Install(std::move(holdings));
  return absl::OkStatus();
}

}  // namespace embank
