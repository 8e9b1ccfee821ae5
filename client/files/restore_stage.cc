#include "client/files/restore_stage.h"

#include <algorithm>
#include <utility>
#include <variant>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "client/admin/catalog_calls.h"
#include "client/files/records.h"
#include "client/routing/control_call.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

// Another job may create a table between a plan and its first step.
constexpr int kMostPlans = 5;

Outcome StageTables(const RestorePlan& plan, const std::vector<TableEntry>& entries,
                    int64_t spare_bytes) {
  const Cluster& cluster = plan.cluster;
  v1::StageRequest request;
  for (const TableReport& table : plan.shards[cluster.layout.coordinator].tables)
    request.add_counted_table_ids(table.entry.id);
  request.set_spare_bytes(spare_bytes);
  request.set_generation(cluster.layout.generation);
  for (const TableEntry& entry : entries) *request.add_tables() = wire::ToProto(entry);
  request.set_wait_ms(ControlWaitMs(cluster.timeout));
  Router router(cluster);
  return RunOnCoordinator(router, wire::kStage, wire::Encode(request));
}

// A mirror's table stays the newest mirror's, unless it is restored under another name or to train.
uint64_t MirrorOf(const RestorePlan& plan, const RestoredTable& table) {
  if (!IsFrozen(table.spec)) return 0;
  const auto known = plan.known.find(table.spec.name);
  const bool keeps_name = table.saved != nullptr && table.saved->spec.name == table.spec.name;
  return std::max(known != plan.known.end() ? known->second.entry.mirror : 0,
                  keeps_name ? table.saved->mirror : 0);
}

Outcome ReformCluster(const RestorePlan& plan, const std::vector<TableEntry>& entries) {
  const Cluster& cluster = plan.cluster;
  v1::ReformRequest request;
  *request.mutable_layout() = wire::ToProto(cluster.layout);
  for (const TableEntry& entry : entries) {
    request.add_replaced_tables(entry.spec.name);
    if (entry.restoring) *request.add_staged() = wire::ToProto(entry);
  }
  request.set_keep_tables(plan.keeps_other_tables);
  request.mutable_lost()->Add(plan.lost.begin(), plan.lost.end());
  request.set_wait_ms(ControlWaitMs(cluster.timeout));
  return RunControlCall(cluster.coordinator(), wire::kReform, wire::Encode(request),
                        cluster.timeout);
}

// The name of a staged table whose predecessor had clients that only a new generation can fence.
absl::StatusOr<std::optional<std::string>> FindUnfenced(const Cluster& cluster, uint64_t epoch) {
  Router router(cluster);
  EMBANK_ASSIGN_OR_RETURN(const std::vector<TableReport> tables, ListNamedTables(router));
  for (const TableReport& table : tables) {
    if (table.entry.epoch == epoch && table.has_unfenced_clients) return table.entry.spec.name;
  }
  return std::nullopt;
}

std::string WhatWentBack(const RestorePlan& plan, const RestoredTable& table) {
  const std::string subject = "table " + Quote(table.spec.name);
  if (!plan.KeepsRowsOf(table.spec.name))
    return absl::StrCat("no shard had rows of ", subject, ", so all of it is from step ",
                        table.step);
  const int64_t from = plan.known.at(table.spec.name).step;
  const uint32_t partitions = plan.cluster.layout.PartitionCount();
  const size_t lost = plan.LostBy(table.spec.name).size();
  const bool is_same_table = plan.known.at(table.spec.name).entry.id == table.saved->id;
  return absl::StrFormat(
      "%.3g%% of %s (%d of %d partitions) went %s %s, from step %d to step %d%s",
      100.0 * static_cast<double>(lost) / partitions, subject, lost, partitions,
      from >= table.step ? "back" : "forward", Plural(std::abs(from - table.step), "step"), from,
      table.step,
      is_same_table ? ""
                    : "; the checkpoint is not of this table, but of one that it has replaced or "
                      "was copied from, so the rows may not go together");
}

// A growing table's checkpoint lacks the rows that were never written.
bool ChangesUnwrittenRows(const TableSpec& into, const TableSpec& saved) {
  return saved.grow && (into.init != saved.init ||
                        (into.seed != saved.seed && !std::holds_alternative<Constant>(into.init)));
}

std::string QuoteAll(const std::vector<std::string>& names) {
  return absl::StrJoin(names, ", ",
                       [](std::string* out, const std::string& name) { out->append(Quote(name)); });
}

}  // namespace

Cluster StagedRestore::WhileFilling() const {
  Cluster filling = cluster;
  if (fences_all) filling.layout.generation = RestorersGeneration(cluster.layout.generation);
  return filling;
}

RestoreStager::RestoreStager(RestoreGoal goal, std::vector<TableEntry> open,
                             std::vector<std::string> origin, Notes on_note)
    : goal_(std::move(goal)),
      origin_(std::move(origin)),
      on_note_(on_note ? std::move(on_note) : PrintNote) {
  for (TableEntry& entry : open) open_.emplace(entry.spec.name, std::move(entry));
}

absl::StatusOr<RestorePlan> RestoreStager::Plan(std::vector<RestoredTable>& tables) {
  EMBANK_ASSIGN_OR_RETURN(RestorePlan plan, PlanRestore(goal_));
  goal_.given_up = {plan.silent.begin(), plan.silent.end()};
  if (goal_.lost_only && plan.keeps_other_tables) {
    std::erase_if(tables, [&](const RestoredTable& table) {
      const auto found = plan.known.find(table.spec.name);
      return found != plan.known.end() && !found->second.entry.staged;
    });
  }
  for (RestoredTable& table : tables) {
    if (!plan.KeepsRowsOf(table.spec.name)) continue;
    table.spec = plan.known.at(table.spec.name).entry.spec;
    EMBANK_RETURN_IF_ERROR(CheckTakes(table.spec, table.saved->spec, false));
  }
  EMBANK_RETURN_IF_ERROR(CheckHasFeatures(plan, tables));
  EMBANK_ASSIGN_OR_RETURN(fit_, FitTables(plan, tables));
  return plan;
}

absl::StatusOr<uint32_t> RestoreStager::Check(std::vector<RestoredTable> tables) {
  EMBANK_ASSIGN_OR_RETURN(const RestorePlan plan, Plan(tables));
  return plan.cluster.layout.PartitionCount();
}

// A restored table takes the ID of a table with the same settings, so that handles to that one go
// on working. If every shard has restarted, only the checkpoint knows the ID. On shards other than
// those that it was saved from, the table is a copy, and gets a new ID.
uint64_t RestoreStager::IdFor(const RestorePlan& plan, const RestoredTable& table) const {
  const auto known = plan.known.find(table.spec.name);
  if (known != plan.known.end() && known->second.entry.spec == table.spec)
    return known->second.entry.id;
  for (auto [open, end] = open_.equal_range(table.spec.name); open != end; ++open) {
    if (open->second.spec == table.spec) return open->second.id;
  }
  const auto is_origin = [&](const Member& member) {
    return std::ranges::count(origin_, member.address) > 0;
  };
  return table.spec == table.saved->spec &&
                 std::ranges::any_of(plan.cluster.layout.members, is_origin)
             ? table.saved->id
             : RandomId();
}

std::vector<TableEntry> RestoreStager::MakeEntries(const RestorePlan& plan,
                                                   const std::vector<RestoredTable>& tables) const {
  const uint64_t epoch = plan.KnowsEpochs() ? RandomId() : 0;
  std::vector<TableEntry> entries;
  const auto add = [&](const RestoredTable& table) {
    TableEntry& entry = entries.emplace_back(
        TableEntry{IdFor(plan, table), table.spec, true, table.step, epoch, epoch != 0});
    entry.mirror = MirrorOf(plan, table);
    if (!plan.KeepsRowsOf(table.spec.name)) return;
    entry.first_step = std::max(table.step, plan.known.at(table.spec.name).step);
    entry.keeps_rows = true;
    entry.lost = plan.LostBy(table.spec.name);
  };
  for (const RestoredTable& table : tables) add(table);
  for (const std::string& name : plan.waiting) add({nullptr, plan.known.at(name).entry.spec});
  return entries;
}

absl::Status RestoreStager::Begin(const RestorePlan& plan, const std::vector<TableEntry>& entries) {
  const bool fences_all = !plan.why_it_fences_all.empty();
  const char* const before = std::exchange(
      consequence_,
      fences_all
          ? "the restore was cut short, and the cluster may serve nothing until one is run again"
          : "the restore was cut short, and its tables may be gone until it is run again");
  const Outcome outcome =
      fences_all ? ReformCluster(plan, entries) : StageTables(plan, entries, fit_.spare_bytes);
  if (outcome.done &&
      (absl::IsPermissionDenied(outcome.status) || absl::IsAlreadyExists(outcome.status)))
    consequence_ = before;
  return outcome.status;
}

void RestoreStager::Tell(const RestorePlan& plan, const std::vector<RestoredTable>& tables) const {
  if (!plan.why_it_fences_all.empty()) {
    on_note_(absl::StrCat("this restore has fenced every client of the cluster, because ",
                          plan.why_it_fences_all, "; they must call reconnect()"));
  }
  if (!plan.dropped.empty()) {
    on_note_(absl::StrCat("healing the cluster has dropped ",
                          Plural(std::ssize(plan.dropped), "table"),
                          " that this restore does not fill: ", QuoteAll(plan.dropped)));
  }
  std::vector<std::string> harmed = plan.waiting;
  std::erase_if(harmed, [&](const std::string& name) { return plan.LostBy(name).empty(); });
  if (!harmed.empty()) {
    on_note_(
        absl::StrCat("other tables have lost rows too, and refuse all calls until each is "
                     "restored or dropped; lost_only keeps what is left of them: ",
                     QuoteAll(harmed)));
  }
  for (const RestoredTable& table : tables) {
    if (const int64_t lost = table.saved->stored_rows() - table.StoredRows(); lost > 0)
      on_note_(LeavesOutRows(table.spec.name, lost));
    if (!ChangesUnwrittenRows(table.spec, table.saved->spec)) continue;
    on_note_(absl::StrCat("table ", Quote(table.spec.name), " was saved with the seed ",
                          table.saved->spec.seed.value_or(0), " and ",
                          ToString(table.saved->spec.init),
                          ", so the rows that were never written now read differently"));
  }
  if (!goal_.lost_only) return;
  for (const RestoredTable& table : tables) on_note_(WhatWentBack(plan, table));
  if (tables.empty()) on_note_("no rows had been lost, so none went back");
}

absl::StatusOr<RestorePlan> RestoreStager::PlanAndBegin(std::vector<RestoredTable>& tables,
                                                        std::vector<TableEntry>& entries) {
  for (int plans = 1;; ++plans) {
    EMBANK_ASSIGN_OR_RETURN(RestorePlan plan, Plan(tables));
    entries = MakeEntries(plan, tables);
    const absl::Status begun = Begin(plan, entries);
    if (absl::IsAlreadyExists(begun) && plans < kMostPlans) continue;
    EMBANK_RETURN_IF_ERROR(begun);
    return plan;
  }
}

absl::StatusOr<StagedRestore> RestoreStager::Stage(std::vector<RestoredTable> tables) {
  const std::vector<RestoredTable> all = tables;
  std::vector<TableEntry> entries;
  EMBANK_ASSIGN_OR_RETURN(RestorePlan plan, PlanAndBegin(tables, entries));
  if (plan.why_it_fences_all.empty() && !entries.empty()) {
    EMBANK_ASSIGN_OR_RETURN(const auto unfenced, FindUnfenced(plan.cluster, entries[0].epoch));
    if (unfenced) {
      plan.cluster = *Router(plan.cluster).Refresh();
      plan.FenceAll("a client of an older release has used table " + Quote(*unfenced));
      entries = MakeEntries(plan, tables);
      EMBANK_RETURN_IF_ERROR(Begin(plan, entries));
    }
  }
  Tell(plan, tables);

  StagedRestore staged{plan.cluster, !plan.why_it_fences_all.empty()};
  Router router(staged.WhileFilling());
  size_t next = 0;
  for (const RestoredTable& table : all) {
    if (next == tables.size() || entries[next].spec.name != table.spec.name) {
      staged.entries.push_back(plan.known.at(table.spec.name).entry);
      continue;
    }
    const TableEntry& entry = staged.entries.emplace_back(entries[next++]);
    if (!entry.restoring) {
      EMBANK_RETURN_IF_ERROR(CreateEntry(router, entry, {}));
    } else if (entry.spec.grow && HasRowsToFill(entry)) {
      EMBANK_RETURN_IF_ERROR(AboutTable(
          entry.spec.name,
          MakeRoom(router, entry, table.counted, entry.lost, fit_.packing == Packing::kTight)));
    }
  }
  for (; next < entries.size(); ++next) {
    if (!HasRowsToFill(entries[next])) staged.unharmed.push_back(entries[next]);
  }
  return staged;
}

}  // namespace embank::internal
