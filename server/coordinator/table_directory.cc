#include "server/coordinator/table_directory.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <embank/limits.h>
#include <spdlog/spdlog.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "server/cluster/holdings.h"

namespace embank {
namespace {

using EntryIterator = std::vector<TableEntry>::iterator;

EntryIterator FindEntryById(std::vector<TableEntry>& tables, uint64_t id) {
  return std::find_if(tables.begin(), tables.end(),
                      [&](const TableEntry& entry) { return entry.id == id; });
}

EntryIterator FindEntryByName(std::vector<TableEntry>& tables, const std::string& name) {
  return std::find_if(tables.begin(), tables.end(), [&](const TableEntry& entry) {
    return entry.spec.name == name && entry.HoldsItsName();
  });
}

bool IsImportOf(const TableEntry& entry, const std::string& name) {
  return !entry.HoldsItsName() && entry.spec.name == name;
}

double UncountedBytes(const Catalog& catalog, const Staging& staging) {
  double bytes = 0;
  for (const TableEntry& entry : catalog.tables) {
    if (!entry.spec.grow && !staging.counted.contains(entry.id)) bytes += TableBytes(entry.spec);
  }
  return bytes;
}

// Whether `mirror`, unless that is 0, has lost the name to another.
bool HasNewerMirror(const Catalog& catalog, const std::string& name, uint64_t mirror) {
  const auto is_newer = [&](const TableEntry& entry) {
    return mirror != 0 && entry.mirror > mirror && entry.spec.name == name;
  };
  return std::ranges::any_of(catalog.tables, is_newer) ||
         (catalog.pending && is_newer(*catalog.pending));
}

absl::Status NewerMirror() { return absl::AbortedError("a newer mirror is at work on the table"); }

absl::Status RestoredMeanwhile() {
  return absl::AbortedError(
      "another restore of these tables has begun meanwhile, or one was dropped");
}

}  // namespace

absl::StatusOr<std::vector<TableEntry>> WithStaged(const Catalog& catalog,
                                                   const std::vector<TableEntry>& staged) {
  absl::flat_hash_set<std::string> names;
  absl::flat_hash_set<uint64_t> ids;
  for (const TableEntry& entry : staged) {
    if (!entry.restoring || entry.epoch != staged[0].epoch ||
        !names.insert(entry.spec.name).second || !ids.insert(entry.id).second) {
      return absl::InvalidArgumentError(
          "a restore's tables must be restoring, and share an epoch but no name or ID");
    }
    if (!entry.lost.empty() && entry.lost.back() >= catalog.layout.PartitionCount())
      return absl::InvalidArgumentError("a table's lost partitions are out of range");
  }
  std::vector<TableEntry> tables = catalog.tables;
  std::erase_if(tables, [&](const TableEntry& entry) { return names.contains(entry.spec.name); });
  for (const TableEntry& entry : tables) {
    if (ids.contains(entry.id))
      return absl::AlreadyExistsError("table " + Quote(entry.spec.name) +
                                      " has a restored one's ID");
  }
  tables.insert(tables.end(), staged.begin(), staged.end());
  if (std::ssize(tables) <= kMaxTables) return tables;
  return absl::FailedPreconditionError(
      absl::StrCat("the cluster would have over ", kMaxTables, " tables; drop some"));
}

TableDirectory::TableDirectory(Catalog& catalog, Publisher& publisher, RecentResults& results,
                               StagingLeases& leases, absl::Duration abandon_after)
    : catalog_(catalog),
      publisher_(publisher),
      results_(results),
      leases_(leases),
      abandon_after_(abandon_after) {}

Outcome TableDirectory::Create(const TableEntry& table, IfExists if_exists, Deadline deadline) {
  if (const std::optional<absl::Status> result = results_.Find(table.id))
    return Outcome::Done(*result);
  if (catalog_.pending && catalog_.pending->id == table.id) return BuildPending(deadline);
  if (catalog_.pending && !(table.staged && IsImportOf(*catalog_.pending, table.spec.name)))
    return publisher_.Unfinished();
  if (const std::optional<absl::Status> result = ResultWithoutBuilding(table, if_exists)) {
    results_.Add(table.id, *result);
    return Outcome::Done(*result);
  }
  if (table.staged) DropImportsOf(table.spec.name);
  catalog_.pending = table;
  pending_progress_ = 0;
  ++catalog_.version;
  return BuildPending(deadline);
}

// A rerun cannot tell an import that was killed from one that is slow, so the later one wins.
void TableDirectory::DropImportsOf(const std::string& name) {
  const auto is_earlier = [&](const TableEntry& entry) {
    if (!IsImportOf(entry, name)) return false;
    spdlog::warn("a new import of table {} takes the place of an unfinished one", Quote(name));
    results_.Add(entry.id, absl::AbortedError("another import of the table has taken its place"));
    return true;
  };
  if (catalog_.pending && is_earlier(*catalog_.pending)) catalog_.pending.reset();
  std::erase_if(catalog_.tables, is_earlier);
}

std::optional<absl::Status> TableDirectory::ResultWithoutBuilding(const TableEntry& table,
                                                                  IfExists if_exists) const {
  std::vector<TableEntry>& tables = catalog_.tables;
  const std::string subject = "table " + Quote(table.spec.name);
  if (const auto same_id = FindEntryById(tables, table.id); same_id != tables.end()) {
    // This may be a repeat of a request that an earlier coordinator carried out.
    if (same_id->spec == table.spec) return absl::OkStatus();
    return absl::AlreadyExistsError(subject + ": its ID is in use");
  }
  if (HasNewerMirror(catalog_, table.spec.name, table.mirror)) return About(subject, NewerMirror());
  const auto existing = FindEntryByName(tables, table.spec.name);
  if (existing == tables.end() || (table.staged && if_exists == IfExists::kReplace)) {
    if (std::ssize(tables) < kMaxTables) return std::nullopt;
    return absl::FailedPreconditionError(absl::StrCat(subject, ": the cluster has ", kMaxTables,
                                                      " tables, the most it can hold; drop one"));
  }
  if (if_exists == IfExists::kReplace) return std::nullopt;
  if (existing->restoring) return About(subject, RestoreUnderWay());
  if (if_exists == IfExists::kFail) {
    return absl::AlreadyExistsError(subject +
                                    " already exists; open it, or set exist_ok or replace");
  }
  return CheckSameSpec(existing->spec, table.spec);
}

Outcome TableDirectory::BuildPending(Deadline deadline) {
  Outcome outcome = publisher_.Publish(catalog_, deadline);
  pending_expiry_ = After(abandon_after_);
  // While a shard is missing, what the others build brings no caller closer to the end.
  if (outcome.status.ok() && std::exchange(pending_progress_, outcome.progress) != outcome.progress)
    publisher_.NoteProgress();
  if (!outcome.done) return publisher_.Unfinished();

  const uint64_t table_id = catalog_.pending->id;
  outcome.status = FinishPending(outcome.status);
  results_.Add(table_id, outcome.status);
  publisher_.Publish(catalog_, deadline);
  return outcome;
}

absl::Status TableDirectory::FinishPending(const absl::Status& built) {
  const TableEntry table = *std::exchange(catalog_.pending, std::nullopt);
  ++catalog_.version;
  const auto replaced = FindEntryByName(catalog_.tables, table.spec.name);
  const bool replaces = replaced != catalog_.tables.end();
  if (!built.ok()) {
    absl::Status failure = built;
    if (replaces && absl::IsResourceExhausted(built)) {
      failure = absl::ResourceExhaustedError(
          absl::StrCat(built.message(),
                       ". The table it replaces stays until the new one is whole; dropping it "
                       "first makes room"));
    }
    spdlog::warn("did not create a table: {}", std::string(failure.message()));
    return failure;
  }
  if (replaces && !table.staged) catalog_.tables.erase(replaced);
  catalog_.tables.push_back(table);
  if (table.staged) leases_.Renew({&table.id, 1});
  spdlog::info("created table {}: {} x {}, {}", Quote(table.spec.name),
               RowsToString(table.spec.rows), table.spec.dim,
               table.spec.grow ? "growing" : FormatBytes(TableBytes(table.spec)));
  return absl::OkStatus();
}

Outcome TableDirectory::CancelCreate(uint64_t table_id, Deadline deadline) {
  if (const std::optional<absl::Status> result = results_.Find(table_id))
    return Outcome::Done(*result);
  if (FindEntryById(catalog_.tables, table_id) != catalog_.tables.end()) return Outcome::Done();
  const absl::Status cancelled = absl::CancelledError("the creation was cancelled");
  results_.Add(table_id, cancelled);
  if (catalog_.pending && catalog_.pending->id == table_id) {
    AbandonPending();
    publisher_.Publish(catalog_, deadline);
  }
  return Outcome::Done(cancelled);
}

void TableDirectory::AbandonPending() {
  spdlog::warn("abandoned the unfinished table {}", Quote(catalog_.pending->spec.name));
  catalog_.pending.reset();
  ++catalog_.version;
}

Outcome TableDirectory::Stage(const Staging& staging, Deadline deadline) {
  const std::vector<TableEntry>& tables = staging.tables;
  if (tables.empty()) return Outcome::Done();
  const uint64_t epoch = tables[0].epoch;
  const auto is_its = [&](const TableEntry& entry) { return entry.epoch == epoch; };
  const auto listed = static_cast<size_t>(std::ranges::count_if(catalog_.tables, is_its));
  if (listed != tables.size()) {
    if (const std::optional<absl::Status> result = results_.Find(epoch))
      return Outcome::Done(*result);
    if (listed > 0) return Outcome::Done(RestoredMeanwhile());
    if (catalog_.pending) return publisher_.Unfinished();
    if (UncountedBytes(catalog_, staging) > static_cast<double>(staging.spare_bytes)) {
      return Outcome::Done(absl::AlreadyExistsError(
          "other tables were created while the restore was being planned; run it again"));
    }
    absl::StatusOr<std::vector<TableEntry>> next = WithStaged(catalog_, tables);
    if (!next.ok()) return Outcome::Done(next.status());
    results_.Add(epoch, RestoredMeanwhile());  // For a repeat that no longer finds its tables.
    catalog_.tables = *std::move(next);
    ++catalog_.version;
    // If every shard has restarted, this is how the old cluster's clients learn of the restore.
    if (Layout& layout = catalog_.layout; layout.ancestors.empty()) {
      layout.ancestors.push_back(epoch);
      ++layout.version;
    }
    spdlog::warn("restoring {}: {}", Plural(std::ssize(tables), "table"),
                 ListSome(tables.size(), [&](size_t i) { return Quote(tables[i].spec.name); }));
  }
  // Another client's table may be pending by now, and how that is getting on does not count.
  absl::Status failure;
  bool delivered = true;
  for (const absl::StatusOr<Outcome>& answer : publisher_.Broadcast(catalog_, deadline)) {
    delivered = delivered && answer.ok();
    if (!IsTransient(answer.status())) failure.Update(answer.status());
  }
  if (failure.ok()) return delivered ? Outcome::Done() : publisher_.Unfinished();
  results_.Add(epoch, failure);
  std::erase_if(catalog_.tables, [&](const TableEntry& entry) {
    return is_its(entry) && entry.restoring && !entry.keeps_rows;
  });
  ++catalog_.version;
  publisher_.Publish(catalog_, deadline);
  return Outcome::Done(failure);
}

Outcome TableDirectory::Drop(uint64_t table_id, Deadline deadline) {
  if (const auto found = FindEntryById(catalog_.tables, table_id); found != catalog_.tables.end()) {
    spdlog::info("dropped table {}", Quote(found->spec.name));
    catalog_.tables.erase(found);
    ++catalog_.version;
  }
  return publisher_.Deliver(catalog_, deadline);
}

Outcome TableDirectory::Commit(const Commitment& commitment, Deadline deadline) {
  if (const absl::Status status = Unstage(commitment); !status.ok()) return Outcome::Done(status);
  return publisher_.Deliver(catalog_, deadline);
}

absl::Status TableDirectory::Unstage(const Commitment& commitment) {
  std::vector<TableEntry> tables = catalog_.tables;  // A copy, so that a failure changes nothing.
  absl::flat_hash_map<uint64_t, TableEntry*> by_id;
  absl::flat_hash_map<std::string, uint64_t> holders;  // Of each name.
  for (TableEntry& entry : tables) {
    by_id[entry.id] = &entry;
    if (entry.HoldsItsName()) holders[entry.spec.name] = entry.id;
  }
  bool changed = catalog_.restoring;
  for (const uint64_t id : commitment.table_ids) {
    TableEntry* const entry = by_id[id];
    if (entry == nullptr && commitment.epoch == 0) {
      return absl::NotFoundError(
          "it was dropped, because its client was silent for too long or another import began");
    }
    if (entry == nullptr || entry->epoch != commitment.epoch) return RestoredMeanwhile();
    if (HasNewerMirror(catalog_, entry->spec.name, commitment.mirror)) return NewerMirror();
    changed =
        changed || commitment.first_step > entry->first_step || commitment.mirror > entry->mirror;
    entry->first_step = std::max(entry->first_step, commitment.first_step);
    entry->mirror = std::max(entry->mirror, commitment.mirror);
    if (!entry->staged) continue;
    const auto [holder, is_free] = holders.try_emplace(entry->spec.name, id);
    if (holder->second != id && commitment.if_exists != IfExists::kReplace)
      return absl::AlreadyExistsError("another table has taken its name meanwhile");
    holder->second = id;
    entry->staged = entry->restoring = entry->keeps_rows = false;
    entry->lost.clear();
    changed = true;
  }
  std::erase_if(tables, [&](const TableEntry& entry) {
    return entry.HoldsItsName() && holders.at(entry.spec.name) != entry.id;
  });
  catalog_.tables = std::move(tables);
  catalog_.restoring = false;
  catalog_.lost.clear();
  if (changed) ++catalog_.version;
  return absl::OkStatus();
}

std::vector<TableEntry> TablesExcept(const Catalog& catalog,
                                     const std::vector<std::string>& names) {
  const absl::flat_hash_set<std::string> replaced(names.begin(), names.end());
  std::vector<TableEntry> kept;
  for (const TableEntry& entry : catalog.tables) {
    if (entry.HoldsItsName() && !replaced.contains(entry.spec.name)) kept.push_back(entry);
  }
  return kept;
}

void TableDirectory::RestartTimers() {
  pending_expiry_ = After(abandon_after_);
  for (const TableEntry& entry : catalog_.tables) {
    if (!entry.HoldsItsName()) leases_.Renew({&entry.id, 1});
  }
}

void TableDirectory::DropExpiredPending() {
  if (catalog_.pending && Clock::now() > pending_expiry_) AbandonPending();
}

void TableDirectory::DropRestoredIfRefused() {
  if (catalog_.restoring || catalog_.tables.empty() || !catalog_.tables.back().restoring) return;
  Staging latest{catalog_.tables};
  std::erase_if(latest.tables, [&](const TableEntry& entry) {
    return entry.epoch != catalog_.tables.back().epoch;
  });
  if (!std::ranges::all_of(latest.tables, &TableEntry::keeps_rows)) Stage(latest, Clock::now());
}

void TableDirectory::DropExpiredStaged() {
  // A restore's tables need no lease, and the tables must stay as they are during a move.
  if (catalog_.restoring || catalog_.move) return;
  catalog_.version += std::erase_if(catalog_.tables, [&](const TableEntry& entry) {
    if (entry.HoldsItsName() || leases_.IsHeld(entry.id)) return false;
    spdlog::warn("abandoned the unfinished import of table {}", Quote(entry.spec.name));
    return true;
  });
}

}  // namespace embank
