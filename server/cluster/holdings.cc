#include "server/cluster/holdings.h"

#include <algorithm>
#include <optional>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace {

std::vector<uint32_t> PartitionsOfInstance(uint64_t instance, const Layout& layout) {
  const std::optional<uint32_t> member = layout.IndexOf(instance);
  return member ? layout.PartitionsOf(*member) : std::vector<uint32_t>();
}

bool HaveSameMove(const Catalog& old, const Catalog& next) {
  return old.layout.generation == next.layout.generation && next.move && next.move == old.move;
}

// A catalog cannot move rows: it must give the member the partitions that it has. Only a restore
// that keeps no tables may deal them anew.
bool MayFollow(const Holdings& previous, const Catalog& catalog, uint32_t member) {
  const Layout& old = previous.catalog.layout;
  const Layout& next = catalog.layout;
  const std::vector<uint32_t> held = PartitionsOfInstance(
      next.members[member].instance,
      HaveSameMove(previous.catalog, catalog) ? old : previous.CurrentLayout());
  const bool same_rows =
      old.PartitionCount() == next.PartitionCount() && held == next.PartitionsOf(member);
  if (old.generation != next.generation) return same_rows || catalog.tables.empty();
  return same_rows && (old == next || next.Follows(old));
}

}  // namespace

bool Holdings::HasMoved() const {
  return (sender && sender->has_given_up()) ||
         (receiver && receiver->stage() == Receiver::Stage::kActive);
}

Layout Holdings::CurrentLayout() const {
  return HasMoved() ? catalog.layout.WithOwner(catalog.move->partition, catalog.move->to)
                    : catalog.layout;
}

bool Holdings::HasPartitions(uint64_t instance) const {
  return !PartitionsOfInstance(instance, CurrentLayout()).empty();
}

bool Holdings::IsStaged(uint64_t table_id) const {
  const auto is_it = [&](const TableEntry& entry) { return entry.id == table_id && entry.staged; };
  return std::any_of(catalog.tables.begin(), catalog.tables.end(), is_it) ||
         (catalog.pending && is_it(*catalog.pending));
}

std::shared_ptr<StoredTable> Holdings::Find(uint64_t table_id) const {
  if (const auto found = tables.find(table_id); found != tables.end()) return found->second;
  return IsBuilding(table_id) ? builder->table() : nullptr;
}

void Holdings::StopMove() const {
  if (sender) sender->Stop();
  if (receiver) receiver->Stop();
}

absl::StatusOr<Holdings> CarryOver(const Holdings* previous, const Catalog& catalog,
                                   uint32_t member, const TableMemory& memory) {
  Holdings next{catalog};
  if (previous != nullptr) {
    if (!MayFollow(*previous, catalog, member))
      return absl::InvalidArgumentError("the layout differs from the cluster's");
    if (HaveSameMove(previous->catalog, catalog)) {
      next.sender = previous->sender;
      next.receiver = previous->receiver;
    }
    if (catalog.pending && previous->IsBuilding(catalog.pending->id))
      next.builder = previous->builder;
  }
  for (const TableEntry& entry : catalog.tables) {
    std::shared_ptr<StoredTable>& table = next.tables[entry.id];
    if (previous != nullptr) table = previous->Find(entry.id);
    if (table) continue;
    if (catalog.layout.HasPartitions(member))
      return absl::DataLossError(absl::StrCat("it has no rows for table ", Quote(entry.spec.name)));
    EMBANK_ASSIGN_OR_RETURN(
        table, StoredTable::Allocate(entry.spec, catalog.layout.partitioner(), {}, memory));
  }
  return next;
}

}  // namespace embank
