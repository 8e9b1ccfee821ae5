#include "client/admin/catalog_calls.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>

#include "client/admin/table_totals.h"
#include "client/routing/attempts.h"
#include "client/routing/control_call.h"
#include "client/routing/maybe_applied.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/row_shares.h"
#include "common/model/spec.h"
#include "common/transport/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

enum class Asked { kCoordinator, kAll };

// Whether the reports, which were made at slightly different times, count each partition once.
bool CountEachPartitionOnce(const std::vector<ShardReport>& reports) {
  std::vector<int> holders(reports[0].layout->PartitionCount());
  for (const ShardReport& report : reports) {
    const Layout& layout = *report.layout;
    for (uint32_t partition = 0;
         partition < std::min<size_t>(holders.size(), layout.PartitionCount()); ++partition)
      holders[partition] += layout.MemberWith(partition).instance == report.instance ? 1 : 0;
  }
  return std::count(holders.begin(), holders.end(), 1) == std::ssize(holders);
}

// The coordinator's comes first. Empty if the calls must be made again.
absl::StatusOr<std::vector<ShardReport>> DescribeOnce(Attempts& attempts, Asked asked,
                                                      const wire::Message& request) {
  const std::shared_ptr<const Cluster> cluster = attempts.cluster();
  std::vector<wire::Call> calls = {{&cluster->coordinator(), request}};
  for (uint32_t member = 0; asked == Asked::kAll && member < cluster->endpoints.size(); ++member) {
    if (member != cluster->layout.coordinator && cluster->layout.HasPartitions(member))
      calls.push_back({cluster->endpoints[member].get(), request});
  }
  EMBANK_RETURN_IF_ERROR(attempts.Call(wire::kDescribe, calls));
  std::vector<ShardReport> reports;
  if (!wire::WorstError(calls).ok()) return reports;
  for (const wire::Call& call : calls) {
    v1::DescribeReply reply;
    EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
    EMBANK_ASSIGN_OR_RETURN(reports.emplace_back(), wire::FromProto(reply));
    if (!reports.back().layout) return std::vector<ShardReport>();  // It was only just joining.
  }
  return reports;
}

// An empty `name` asks about all tables that hold their names. The coordinator has the last word on
// which there are.
absl::StatusOr<std::vector<TableReport>> Describe(Router& router, Asked asked,
                                                  const std::string& name) {
  v1::DescribeRequest request;
  request.set_generation(router.generation());
  request.set_table_name(name);
  request.set_knows_epochs(true);
  for (Attempts attempts(router);;) {
    EMBANK_ASSIGN_OR_RETURN(const std::vector<ShardReport> reports,
                            DescribeOnce(attempts, asked, wire::Encode(request)));
    for (const ShardReport& report : reports) router.Learn(*report.layout);
    if (!reports.empty()) {
      const Layout& layout = *reports[0].layout;
      if (layout.members[layout.coordinator].instance == reports[0].instance &&
          (asked == Asked::kCoordinator || CountEachPartitionOnce(reports))) {
        std::vector<TableReport> tables = TableTotals(reports[0], reports);
        std::erase_if(tables, [](const TableReport& table) { return !table.entry.HoldsItsName(); });
        return tables;
      }
    }
    EMBANK_RETURN_IF_ERROR(
        attempts.Pause(absl::UnavailableError("the shards differ on who holds what")));
  }
}

absl::StatusOr<TableReport> Find(Router& router, Asked asked, const std::string& name) {
  EMBANK_RETURN_IF_ERROR(ValidateTableName(name));
  const absl::StatusOr<std::vector<TableReport>> tables = Describe(router, asked, name);
  EMBANK_RETURN_IF_ERROR(AboutTable(name, tables.status()));
  if (tables->empty()) return absl::NotFoundError("there is no table " + Quote(name));
  return tables->front();
}

absl::Status CheckFeaturesOfEach(const Endpoints& shards, const Reports& reports,
                                 const Features& needed) {
  for (size_t i = 0; i < shards.size(); ++i)
    EMBANK_RETURN_IF_ERROR(CheckFeatures(shards[i]->address(), reports[i]->features, needed));
  return absl::OkStatus();
}

// Settles a creation that ran into `obstacle`. It is OK if the table was finished just in time.
absl::Status CancelCreation(Router& router, v1::CreateTableRequest request,
                            const absl::Status& obstacle) {
  const InterruptScope even_if_interrupted([] { return false; });
  request.set_cancel(true);
  request.set_wait_ms(0);
  Router brief(router, absl::Milliseconds(400));
  const Outcome outcome = RunOnCoordinator(brief, wire::kCreateTable, wire::Encode(request));
  const absl::Status failure = AboutTable(request.table().spec().name(), obstacle);
  if (!outcome.done) return MarkMaybeApplied(failure, "the table may have been created");
  if (!absl::IsCancelled(outcome.status)) return outcome.status;
  return {failure.code(), absl::StrCat(failure.message(), "; the table was not created")};
}

}  // namespace

absl::StatusOr<TableReport> CreateTable(Router& router, const TableSpec& spec,
                                        CreateOptions options) {
  EMBANK_ASSIGN_OR_RETURN(TableSpec resolved, ResolveSpec(spec));
  if (options.exist_ok && options.replace) {
    return AboutTable(spec.name, absl::InvalidArgumentError("set exist_ok or replace, not both"));
  }
  const TableEntry entry{RandomId(), std::move(resolved)};
  const absl::Status created = CreateEntry(router, entry, options);
  // So that a model's own code opens its tables where it may only read.
  if (options.exist_ok && absl::IsPermissionDenied(created)) {
    EMBANK_ASSIGN_OR_RETURN(TableReport found, FindTable(router, spec.name));
    EMBANK_RETURN_IF_ERROR(CheckSameSpec(found.entry.spec, entry.spec));
    return found;
  }
  EMBANK_RETURN_IF_ERROR(created);
  if (options.exist_ok) return FindTable(router, spec.name);
  return TableReport{.entry = entry, .step = 0, .stored_rows = entry.spec.grow ? 0 : spec.rows};
}

absl::Status CreateEntry(Router& router, const TableEntry& entry, CreateOptions options) {
  const RowShares shares(entry.spec, router.cluster()->layout.PartitionCount());
  EMBANK_RETURN_IF_ERROR(AboutTable(entry.spec.name, shares.Check()));
  EMBANK_RETURN_IF_ERROR(
      AboutTable(entry.spec.name, RequireFeatures(router, FeaturesOf(entry.spec))));
  v1::CreateTableRequest request;
  request.set_generation(router.generation());
  *request.mutable_table() = wire::ToProto(entry);
  request.set_exist_ok(options.exist_ok);
  request.set_replace(options.replace);
  request.set_wait_ms(ControlWaitMs(router.timeout()));
  const Outcome outcome = RunOnCoordinator(router, wire::kCreateTable, wire::Encode(request));
  return outcome.done ? outcome.status : CancelCreation(router, request, outcome.status);
}

Outcome CommitTables(Router& router, const std::vector<TableEntry>& tables, Commit how) {
  v1::CommitRequest request;
  request.set_generation(router.generation());
  for (const TableEntry& table : tables) {
    request.add_table_ids(table.id);
    request.set_epoch(table.epoch);
  }
  if (tables.size() == 1) {  // These would count for every table.
    request.set_first_step(tables[0].first_step);
    request.set_mirror(tables[0].mirror);
  }
  request.set_replace(how == Commit::kReplacing);
  request.set_renew(how == Commit::kNotYet);
  request.set_wait_ms(ControlWaitMs(router.timeout()));
  return RunOnCoordinator(router, wire::kCommit, wire::Encode(request));
}

absl::StatusOr<TableReport> FindTable(Router& router, const std::string& name) {
  EMBANK_ASSIGN_OR_RETURN(TableReport table, Find(router, Asked::kAll, name));
  EMBANK_RETURN_IF_ERROR(CheckNotRestoring(table.entry));
  return table;
}

absl::StatusOr<std::vector<TableReport>> ListTables(Router& router) {
  EMBANK_ASSIGN_OR_RETURN(std::vector<TableReport> tables, ListNamedTables(router));
  std::erase_if(tables, [](const TableReport& table) { return table.entry.restoring; });
  return tables;
}

absl::StatusOr<std::vector<TableReport>> ListNamedTables(Router& router) {
  return Describe(router, Asked::kAll, "");
}

absl::Status CheckNotRestoring(const TableEntry& entry) {
  if (!entry.restoring) return absl::OkStatus();
  if (entry.keeps_rows) {
    return AboutTable(entry.spec.name,
                      absl::AbortedError("it has lost rows with a shard; restore it, with "
                                         "lost_only to keep its other rows, or drop it"));
  }
  return AboutTable(entry.spec.name,
                    absl::AbortedError("a restore of it is under way, or was cut short; wait for "
                                       "it to end, run it again, or drop the table"));
}

absl::Status RefreshSteps(Router& router, std::vector<TableReport>& tables) {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<TableReport> all, ListTables(router));
  for (TableReport& table : tables) {
    const std::string& name = table.entry.spec.name;
    const auto now = std::ranges::lower_bound(
        all, name, {}, [](const TableReport& one) -> const auto& { return one.entry.spec.name; });
    if (now == all.end() || now->entry.id != table.entry.id ||
        now->entry.epoch != table.entry.epoch)
      return AboutTable(name,
                        absl::NotFoundError("it was dropped, replaced or restored meanwhile"));
    table.step = now->step;
  }
  return absl::OkStatus();
}

absl::Status LearnLayout(Router& router) {
  return Describe(router, Asked::kCoordinator, "").status();
}

absl::Status RequireFeatures(Router& router, const Features& needed) {
  if (AreInRelease(needed)) return absl::OkStatus();
  EMBANK_RETURN_IF_ERROR(LearnLayout(router));
  const wire::Message request = wire::Encode(v1::DescribeRequest());
  for (Attempts attempts(router);;) {
    const Endpoints members = attempts.cluster()->endpoints;
    std::vector<wire::Call> calls;
    for (const auto& member : members) calls.push_back({member.get(), request});
    EMBANK_RETURN_IF_ERROR(attempts.Call(wire::kDescribe, calls));
    if (!wire::WorstError(calls).ok()) continue;
    for (const wire::Call& call : calls) {
      v1::DescribeReply reply;
      EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
      EMBANK_RETURN_IF_ERROR(CheckFeatures(
          call.endpoint->address(), {reply.features().begin(), reply.features().end()}, needed));
    }
    return absl::OkStatus();
  }
}

absl::Status RequireFeaturesOfTables(Router& router, const Endpoints& newcomers,
                                     const Reports& reports) {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<TableReport> tables,
                          Describe(router, Asked::kCoordinator, ""));
  for (const TableReport& table : tables) {
    const TableSpec& spec = table.entry.spec;
    Features needed = FeaturesOf(spec);
    if (table.entry.epoch != 0) needed.emplace_back(kTableRestores);
    EMBANK_RETURN_IF_ERROR(AboutTable(spec.name, CheckFeaturesOfEach(newcomers, reports, needed)));
  }
  return absl::OkStatus();
}

absl::Status DropTable(Router& router, const std::string& name) {
  EMBANK_ASSIGN_OR_RETURN(const TableReport table, Find(router, Asked::kCoordinator, name));
  return DropEntry(router, table.entry);
}

absl::Status DropEntry(Router& router, const TableEntry& entry) {
  v1::DropTableRequest request;
  request.set_generation(router.generation());
  request.set_table_id(entry.id);
  request.set_wait_ms(ControlWaitMs(router.timeout()));
  const Outcome outcome = RunOnCoordinator(router, wire::kDropTable, wire::Encode(request));
  const absl::Status status = AboutTable(entry.spec.name, outcome.status);
  return outcome.done ? status : MarkMaybeApplied(status, "the table may have been dropped");
}

}  // namespace embank::internal
