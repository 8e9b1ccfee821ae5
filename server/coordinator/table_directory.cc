#include "server/coordinator/table_directory.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>
#include <spdlog/spdlog.h>

#include "common/base/text.h"
#include "common/model/spec.h"

namespace embank {
namespace {

using EntryIterator = std::vector<TableEntry>::iterator;

EntryIterator FindEntryById(std::vector<TableEntry>& tables, uint64_t id) {
  return std::find_if(tables.begin(), tables.end(),
                      [&](const TableEntry& entry) { return entry.id == id; });
}

// A staged table does not hold its name yet.
EntryIterator FindEntryByName(std::vector<TableEntry>& tables, const std::string& name) {
  return std::find_if(tables.begin(), tables.end(), [&](const TableEntry& entry) {
    return entry.spec.name == name && !entry.staged;
  });
}

}  // namespace

TableDirectory::TableDirectory(Catalog& catalog, CatalogPublisher& publisher,
                               RecentResults& results, StagingLeases& leases,
                               absl::Duration abandon_after)
    : catalog_(catalog),
      publisher_(publisher),
      results_(results),
      leases_(leases),
      abandon_after_(abandon_after) {}

Outcome TableDirectory::Create(const TableEntry& table, IfExists if_exists, Deadline deadline) {
  if (const std::optional<absl::Status> result = results_.Find(table.id))
    return Outcome::Done(*result);
  if (catalog_.pending)
    return catalog_.pending->id == table.id ? BuildPending(deadline) : publisher_.Unfinished();
  if (const std::optional<absl::Status> result = ResultWithoutBuilding(table, if_exists)) {
    results_.Add(table.id, *result);
    return Outcome::Done(*result);
  }
  catalog_.pending = table;
  pending_progress_ = 0;
  ++catalog_.version;
  return BuildPending(deadline);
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
  const auto existing = FindEntryByName(tables, table.spec.name);
  if (existing == tables.end() || (table.staged && if_exists == IfExists::kReplace)) {
    if (std::ssize(tables) < kMaxTables) return std::nullopt;
    return absl::FailedPreconditionError(absl::StrCat(subject, ": the cluster has ", kMaxTables,
                                                      " tables, the most it can hold; drop one"));
  }
  if (if_exists == IfExists::kReplace) return std::nullopt;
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

Outcome TableDirectory::Drop(uint64_t table_id, Deadline deadline) {
  if (const auto found = FindEntryById(catalog_.tables, table_id); found != catalog_.tables.end()) {
    spdlog::info("dropped table {}", Quote(found->spec.name));
    catalog_.tables.erase(found);
    ++catalog_.version;
  }
  return publisher_.Deliver(catalog_, deadline);
}

Outcome TableDirectory::Commit(const std::vector<uint64_t>& table_ids, IfExists if_exists,
                               Deadline deadline) {
  if (const absl::Status status = Unstage(table_ids, if_exists); !status.ok())
    return Outcome::Done(status);
  return publisher_.Deliver(catalog_, deadline);
}

absl::Status TableDirectory::Unstage(const std::vector<uint64_t>& table_ids, IfExists if_exists) {
  std::vector<TableEntry> tables = catalog_.tables;  // A copy, so that a failure changes nothing.
  bool changed = catalog_.restoring;
  for (const uint64_t id : table_ids) {
    const auto found = FindEntryById(tables, id);
    if (found == tables.end())
      return absl::NotFoundError("it was dropped, because its client was silent for too long");
    if (!found->staged) continue;
    const auto existing = FindEntryByName(tables, found->spec.name);
    if (existing != tables.end() && if_exists != IfExists::kReplace)
      return absl::AlreadyExistsError("another table has taken its name meanwhile");
    found->staged = false;
    if (existing != tables.end()) tables.erase(existing);
    changed = true;
  }
  catalog_.tables = std::move(tables);
  catalog_.restoring = false;
  if (changed) ++catalog_.version;
  return absl::OkStatus();
}

std::vector<TableEntry> TableDirectory::CommittedExcept(
    const std::vector<std::string>& names) const {
  std::vector<TableEntry> kept;
  std::copy_if(catalog_.tables.begin(), catalog_.tables.end(), std::back_inserter(kept),
               [&](const TableEntry& entry) {
                 return !entry.staged &&
                        std::find(names.begin(), names.end(), entry.spec.name) == names.end();
               });
  return kept;
}

void TableDirectory::RestartTimers() {
  pending_expiry_ = After(abandon_after_);
  for (const TableEntry& entry : catalog_.tables) {
    if (entry.staged) leases_.Renew({&entry.id, 1});
  }
}

void TableDirectory::DropExpiredPending() {
  if (catalog_.pending && Clock::now() > pending_expiry_) AbandonPending();
}

void TableDirectory::DropExpiredStaged() {
  // A restore's tables need no lease, and the tables must stay as they are during a move.
  if (catalog_.restoring || catalog_.move) return;
  catalog_.version += std::erase_if(catalog_.tables, [&](const TableEntry& entry) {
    if (!entry.staged || leases_.IsHeld(entry.id)) return false;
    spdlog::warn("abandoned the unfinished import of table {}", Quote(entry.spec.name));
    return true;
  });
}

}  // namespace embank
