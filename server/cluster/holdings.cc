#include "server/cluster/holdings.h"

#include <algorithm>
#include <optional>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/partition_set.h"

namespace embank {
namespace {

std::vector<uint32_t> PartitionsOfInstance(uint64_t instance, const Layout& layout) {
  const std::optional<uint32_t> member = layout.IndexOf(instance);
  return member ? layout.PartitionsOf(*member) : std::vector<uint32_t>();
}

bool HaveSameMove(const Catalog& old, const Catalog& next) {
  return old.layout.generation == next.layout.generation && next.move && next.move == old.move;
}

// Whether the member has the same partitions under both, apart from those that are `lost`.
bool KeepsItsPartitions(const Layout& old, const Layout& next, uint32_t member,
                        const std::vector<uint32_t>& lost) {
  const uint32_t count = next.PartitionCount();
  if (old.PartitionCount() != count) return false;
  const PartitionSet held(count, PartitionsOfInstance(next.members[member].instance, old));
  const PartitionSet given(count, next.PartitionsOf(member));
  const PartitionSet excused(count, lost);
  return excused.Includes(held - given) && excused.Includes(given - held);
}

// A catalog cannot move rows: it must give the member the partitions that it has. Only a restore
// may deal them anew, and only those whose rows it replaces in all tables.
bool MayFollow(const Holdings& previous, const Catalog& catalog, uint32_t member,
               const Transition& transition) {
  const Layout& old = previous.catalog.layout;
  const Layout& next = catalog.layout;
  const Layout current = HaveSameMove(previous.catalog, catalog) ? old : previous.CurrentLayout();
  const bool same_rows = KeepsItsPartitions(current, next, member, {});
  if (old.generation == next.generation) return same_rows && (old == next || next.Follows(old));
  if (transition.next.tables.empty()) return true;
  if (!same_rows && transition.refilled.size() < transition.next.tables.size()) return false;
  const auto is_refilled = [&](const Refill& refill) {
    return std::ranges::includes(refill.lost, catalog.lost);
  };
  return std::ranges::all_of(transition.refilled, is_refilled) &&
         KeepsItsPartitions(current, next, member, catalog.lost);
}

// A new table must not pass for one that has kept its rows.
bool MayStartEmpty(const TableEntry& entry, const Catalog& catalog, uint32_t member) {
  if (entry.restoring && !entry.keeps_rows) return true;
  for (uint32_t partition = 0; partition < catalog.layout.PartitionCount(); ++partition) {
    if (catalog.Gives(member, partition) && !std::ranges::binary_search(entry.lost, partition))
      return false;
  }
  return true;
}

// Sorts the tables of `previous` into those that stay, are refilled and go.
void SortTables(const Holdings& previous, Transition& transition) {
  absl::flat_hash_map<uint64_t, uint64_t> epochs;
  for (const TableEntry& entry : previous.catalog.tables) epochs[entry.id] = entry.epoch;
  transition.gone = previous.tables;
  for (const TableEntry& entry : transition.next.catalog.tables) {
    const bool is_restored_anew = entry.restoring && epochs[entry.id] != entry.epoch;
    std::shared_ptr<StoredTable> table = previous.Find(entry.id);
    if (!table || (is_restored_anew && !entry.keeps_rows)) continue;
    if (is_restored_anew) transition.refilled.push_back({table.get(), entry.lost});
    transition.gone.erase(entry.id);
    transition.next.tables[entry.id] = std::move(table);
  }
}

// It ends with any restore, so that what one leaves over does not wait for another that was killed.
std::shared_ptr<Reservation> CreditFor(const Transition& transition, const Holdings* previous,
                                       MemoryBudget& budget) {
  const Holdings& next = transition.next;
  // Tables that keep their rows could not draw on it.
  if (!transition.refilled.empty() ||
      std::ranges::none_of(next.catalog.tables, &TableEntry::restoring))
    return nullptr;
  const auto has_ended = [&](const TableEntry& entry) {
    return entry.restoring && !next.FenceOf(entry.id).restoring;
  };
  if (previous != nullptr && previous->credit &&
      std::ranges::none_of(previous->catalog.tables, has_ended))
    return previous->credit;
  return std::make_shared<Reservation>(budget);
}

}  // namespace

Fences FencesOf(const Catalog& catalog) {
  Fences fences;
  const auto add = [&](const TableEntry& entry) {
    if (entry.epoch != 0 || entry.staged || entry.first_step != 0 || entry.mirror != 0)
      fences[entry.id] = {entry.EpochOfCalls(), entry.staged, entry.restoring, entry.first_step,
                          entry.mirror};
  };
  for (const TableEntry& entry : catalog.tables) add(entry);
  if (catalog.pending) add(*catalog.pending);
  return fences;
}

TableExtras ExtrasFor(const TableEntry& entry, const Catalog& catalog, uint32_t member) {
  if (!catalog.protection) return {};
  return {catalog.protection->BackupsOf(member), entry.id, entry.salt};
}

absl::Status NoSuchTable() {
  return absl::NotFoundError("no such table; it was dropped or replaced, so open it again");
}

absl::Status RestoreUnderWay() {
  return absl::AbortedError(
      "a restore of the table is under way, was cut short, or is due because a shard was lost; "
      "wait for it to end and call reconnect(), or run it");
}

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

Fence Holdings::FenceOf(uint64_t table_id) const {
  const auto found = fences.find(table_id);
  return found == fences.end() ? Fence() : found->second;
}

std::shared_ptr<StoredTable> Holdings::Find(uint64_t table_id) const {
  if (const auto found = tables.find(table_id); found != tables.end()) return found->second;
  return IsBuilding(table_id) ? builder->table() : nullptr;
}

absl::StatusOr<std::shared_ptr<StoredTable>> Holdings::FindForCall(
    uint64_t table_id, std::optional<uint64_t> epoch) const {
  const Fence fence = FenceOf(table_id);
  if (fence.restoring && epoch != fence.epoch) return RestoreUnderWay();
  std::shared_ptr<StoredTable> table = Find(table_id);
  if (!table) return NoSuchTable();
  if (!epoch) {
    table->NoteUnfencedClient();
  } else if (*epoch != fence.epoch) {
    return absl::AbortedError(
        "the table has been restored from a checkpoint since this client opened it; call "
        "reconnect()");
  }
  return table;
}

absl::Status Holdings::CheckWriter(uint64_t table_id, uint64_t mirror) const {
  if (mirror == FenceOf(table_id).mirror) return absl::OkStatus();
  if (mirror != 0) return absl::AbortedError("another mirror has taken the table over");
  return absl::PermissionDeniedError("a mirror keeps the table; write to its source, or copy it");
}

void Holdings::StopMove() const {
  if (sender) sender->Stop();
  if (receiver) receiver->Stop();
}

Holdings Transition::Interim(const Holdings& previous) const {
  Holdings interim{previous.catalog};
  Catalog& catalog = interim.catalog;
  catalog.layout = previous.CurrentLayout();
  catalog.move.reset();
  if (next.builder) {
    interim.builder = next.builder;
  } else if (std::optional<TableEntry> built = std::exchange(catalog.pending, std::nullopt)) {
    catalog.tables.push_back(*std::move(built));
  }
  std::erase_if(catalog.tables,
                [&](const TableEntry& entry) { return !next.tables.contains(entry.id); });
  for (const TableEntry& entry : catalog.tables)
    interim.tables[entry.id] = next.tables.at(entry.id);
  interim.credit = next.credit;
  interim.fences = next.fences;
  // A released client's restore names its tables only later.
  for (const auto& [id, table] : gone) {
    if (next.catalog.restoring) interim.fences.try_emplace(id, Fence{UINT64_MAX, true, true});
  }
  return interim;
}

absl::StatusOr<Transition> CarryOver(const Holdings* previous, const Catalog& catalog,
                                     uint32_t member, const TableMemory& memory) {
  Transition transition{Holdings{catalog}};
  Holdings& next = transition.next;
  if (previous != nullptr) {
    SortTables(*previous, transition);
    if (!catalog.protection && !MayFollow(*previous, catalog, member, transition))
      return absl::InvalidArgumentError("the layout differs from the cluster's");
    if (HaveSameMove(previous->catalog, catalog)) {
      next.sender = previous->sender;
      next.receiver = previous->receiver;
    }
    if (catalog.pending && previous->IsBuilding(catalog.pending->id))
      next.builder = previous->builder;
  }
  next.credit = CreditFor(transition, previous, memory.budget);
  for (const TableEntry& entry : catalog.tables) {
    if (next.tables.contains(entry.id)) continue;
    if (!MayStartEmpty(entry, catalog, member))
      return absl::DataLossError(absl::StrCat("it has no rows for table ", Quote(entry.spec.name)));
    if (entry.restoring) continue;
    EMBANK_ASSIGN_OR_RETURN(next.tables[entry.id],
                            StoredTable::Allocate(entry.spec, catalog.layout.partitioner(), {},
                                                  memory, ExtrasFor(entry, catalog, member)));
  }
  return transition;
}

}  // namespace embank
