// The calls of Shard that take it through a planned restart.
#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "server/cluster/shard.h"
#include "server/moves/packer.h"

namespace embank {
namespace {

std::vector<uint32_t> ServedPartitions(const SavedShard& saved) {
  const auto& [version, layout, tables, pending, restoring, move] = saved.catalog;
  const uint32_t member = *layout.IndexOf(saved.instance);
  return (saved.moved ? layout.WithOwner(move->partition, move->to) : layout).PartitionsOf(member);
}

std::vector<TableEntry> SavedTables(const SavedShard& saved) {
  std::vector<TableEntry> entries = saved.catalog.tables;
  if (saved.has_pending) entries.push_back(*saved.catalog.pending);
  return entries;
}

}  // namespace

std::optional<SavedShard> Shard::SavedState() const {
  const std::shared_ptr<const Snapshot> current = snapshot();
  if (!current) return std::nullopt;
  const bool staged = current->receiver && current->receiver->stage() == Receiver::Stage::kWhole;
  return SavedShard{instance_, current->catalog, current->builder && current->builder->table(),
                    current->HasMoved(), staged ? current->receiver->shipments() : 0};
}

absl::Status Shard::SavePartitions(const SavedShard& saved,
                                   const std::function<absl::Status(Shipment&)>& write) const {
  Tables tables;
  for (const TableEntry& entry : SavedTables(saved)) tables[entry.id] = snapshot()->Find(entry.id);
  std::vector<uint32_t> partitions = ServedPartitions(saved);
  if (saved.shipments != 0) partitions.push_back(saved.catalog.move->partition);
  for (const uint32_t partition : partitions) {
    Packer packer(tables, partition, write);
    EMBANK_RETURN_IF_ERROR(packer.AddAllRows());
    EMBANK_RETURN_IF_ERROR(packer.Complete());
  }
  return CheckDevice();
}

absl::Status Shard::Load(const SavedShard& saved,
                         absl::FunctionRef<absl::StatusOr<std::optional<Shipment>>()> read) {
  const Catalog& catalog = saved.catalog;
  const std::optional<uint32_t> member = catalog.layout.IndexOf(saved.instance);
  if (!member || (saved.has_pending && !catalog.pending) ||
      ((saved.moved || saved.shipments != 0) && !catalog.move))
    return absl::DataLossError("its state contradicts itself");

  const std::vector<uint32_t> partitions = ServedPartitions(saved);
  Snapshot next{catalog, {}, nullptr};
  for (const TableEntry& entry : SavedTables(saved)) {
    auto table =
        StoredTable::Allocate(entry.spec, catalog.layout.partitioner(), partitions, memory());
    EMBANK_RETURN_IF_ERROR(AboutTable(entry.spec.name, table.status()));
    for (const uint32_t partition : partitions) (*table)->SetCounted(partition, false);
    next.tables[entry.id] = *std::move(table);
  }
  while (true) {
    EMBANK_ASSIGN_OR_RETURN(const std::optional<Shipment> shipment, read());
    if (!shipment) break;
    if (shipment->partition >= catalog.layout.PartitionCount())
      return absl::DataLossError("it has a partition too many");
    EMBANK_RETURN_IF_ERROR(Unpack(*shipment, next.tables));
  }
  EMBANK_RETURN_IF_ERROR(CheckDevice());
  for (const auto& [id, table] : next.tables) {
    for (const uint32_t partition : partitions) table->SetCounted(partition, true);
  }

  if (saved.has_pending) {
    next.builder =
        std::make_shared<TableBuilder>(next.tables.extract(catalog.pending->id).mapped(), memory());
  } else if (catalog.pending) {
    next.builder =
        std::make_shared<TableBuilder>(catalog.pending->spec, catalog.layout, *member, memory());
  }
  if (catalog.move && catalog.move->to == *member) {
    Receiver::Stage stage =
        saved.shipments != 0 ? Receiver::Stage::kWhole : Receiver::Stage::kStaging;
    if (saved.moved) stage = Receiver::Stage::kActive;
    next.receiver = std::make_shared<Receiver>(gate_, catalog.move->partition, next.tables, stage,
                                               saved.shipments);
  } else if (catalog.move && catalog.layout.OwnerOf(catalog.move->partition) == *member) {
    // Beginning again would number new shipments as ones that the receiver has had.
    next.sender =
        MakeSender(next, saved.moved ? Sender::Stage::kGivenUp : Sender::Stage::kAbandoned);
  }
  Install(std::move(next));
  return absl::OkStatus();
}

}  // namespace embank
