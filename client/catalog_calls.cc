#include "client/catalog_calls.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>

#include "client/control_call.h"
#include "client/maybe_applied.h"
#include "client/table_totals.h"
#include "common/random_id.h"
#include "common/spec.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "common/wire/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

// An empty `name` asks about all tables.
absl::StatusOr<std::vector<ShardReport>> Describe(const Cluster& cluster, const Endpoints& shards,
                                                  const std::string& name) {
  v1::DescribeRequest request;
  request.set_generation(cluster.layout.generation);
  request.set_table_name(name);
  const wire::Message message = wire::Encode(request);
  std::vector<wire::Call> calls;
  for (const auto& endpoint : shards) calls.push_back({endpoint.get(), message});
  wire::CallAll(wire::kDescribe, calls, {.timeout = cluster.timeout});
  EMBANK_RETURN_IF_ERROR(wire::WorstError(calls));

  std::vector<ShardReport> reports;
  for (const wire::Call& call : calls) {
    v1::DescribeReply reply;
    EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
    EMBANK_ASSIGN_OR_RETURN(reports.emplace_back(), wire::FromProto(reply));
  }
  return reports;
}

// Asks `shards`, of which number `coordinator` has the last word on whether the table exists.
absl::StatusOr<TableReport> Find(const Cluster& cluster, const Endpoints& shards,
                                 size_t coordinator, const std::string& name) {
  EMBANK_RETURN_IF_ERROR(ValidateTableName(name));
  const absl::StatusOr<std::vector<ShardReport>> reports = Describe(cluster, shards, name);
  EMBANK_RETURN_IF_ERROR(AboutTable(name, reports.status()));
  const std::vector<TableReport> tables = TableTotals((*reports)[coordinator], *reports);
  if (tables.empty()) return absl::NotFoundError("there is no table " + Quote(name));
  return tables.front();
}

// Settles a creation that ran into `obstacle`. It is OK if the table was finished just in time.
absl::Status CancelCreation(const Cluster& cluster, v1::CreateTableRequest request,
                            const absl::Status& obstacle) {
  const InterruptScope even_if_interrupted([] { return false; });
  request.set_cancel(true);
  request.set_wait_ms(0);
  const Outcome outcome = RunControlCall(cluster.coordinator(), wire::kCreateTable,
                                         wire::Encode(request), absl::Milliseconds(400));
  const absl::Status failure = AboutTable(request.table().spec().name(), obstacle);
  if (!outcome.done) return MarkMaybeApplied(failure, "the table may have been created");
  if (!absl::IsCancelled(outcome.status)) return outcome.status;
  return {failure.code(), absl::StrCat(failure.message(), "; the table was not created")};
}

}  // namespace

absl::StatusOr<TableReport> CreateTable(const Cluster& cluster, const TableSpec& spec,
                                        CreateOptions options) {
  EMBANK_ASSIGN_OR_RETURN(TableSpec resolved, ResolveSpec(spec));
  if (options.exist_ok && options.replace) {
    return AboutTable(spec.name, absl::InvalidArgumentError("set exist_ok or replace, not both"));
  }
  const TableEntry entry{RandomId(), std::move(resolved)};
  EMBANK_RETURN_IF_ERROR(CreateEntry(cluster, entry, options));
  if (options.exist_ok) return FindTable(cluster, spec.name);
  return TableReport{.entry = entry, .step = 0, .stored_rows = entry.spec.grow ? 0 : spec.rows};
}

absl::Status CreateEntry(const Cluster& cluster, const TableEntry& entry, CreateOptions options) {
  v1::CreateTableRequest request;
  request.set_generation(cluster.layout.generation);
  *request.mutable_table() = wire::ToProto(entry);
  request.set_exist_ok(options.exist_ok);
  request.set_replace(options.replace);
  request.set_wait_ms(ControlWaitMs(cluster.timeout));
  const Outcome outcome = RunControlCall(cluster.coordinator(), wire::kCreateTable,
                                         wire::Encode(request), cluster.timeout);
  return outcome.done ? outcome.status : CancelCreation(cluster, request, outcome.status);
}

Outcome CommitTables(const Cluster& cluster, const std::vector<uint64_t>& table_ids, Commit how) {
  v1::CommitRequest request;
  request.set_generation(cluster.layout.generation);
  request.mutable_table_ids()->Add(table_ids.begin(), table_ids.end());
  request.set_replace(how == Commit::kReplacing);
  request.set_renew(how == Commit::kNotYet);
  request.set_wait_ms(ControlWaitMs(cluster.timeout));
  return RunControlCall(cluster.coordinator(), wire::kCommit, wire::Encode(request),
                        cluster.timeout);
}

absl::StatusOr<TableReport> FindTable(const Cluster& cluster, const std::string& name) {
  return Find(cluster, cluster.endpoints, cluster.layout.coordinator, name);
}

absl::StatusOr<std::vector<TableReport>> ListTables(const Cluster& cluster) {
  EMBANK_ASSIGN_OR_RETURN(const auto reports, Describe(cluster, cluster.endpoints, ""));
  return TableTotals(reports[cluster.layout.coordinator], reports);
}

absl::Status DropTable(const Cluster& cluster, const std::string& name) {
  EMBANK_ASSIGN_OR_RETURN(const TableReport table,
                          Find(cluster, {cluster.endpoints[cluster.layout.coordinator]}, 0, name));
  return DropEntry(cluster, table.entry);
}

absl::Status DropEntry(const Cluster& cluster, const TableEntry& entry) {
  v1::DropTableRequest request;
  request.set_generation(cluster.layout.generation);
  request.set_table_id(entry.id);
  request.set_wait_ms(ControlWaitMs(cluster.timeout));
  const Outcome outcome = RunControlCall(cluster.coordinator(), wire::kDropTable,
                                         wire::Encode(request), cluster.timeout);
  const absl::Status status = AboutTable(entry.spec.name, outcome.status);
  return outcome.done ? status : MarkMaybeApplied(status, "the table may have been dropped");
}

}  // namespace embank::internal
