#include <embank/limits.h>

#include "common/status_macros.h"
#include "common/wire/convert.h"
#include "server/rpc/handlers.h"
#include "server/rpc/request_parts.h"

namespace embank {
namespace {

template <typename Request>
absl::StatusOr<Request> Parse(const wire::Message& message) {
  Request request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  return request;
}

template <typename Request>
Deadline DeadlineOf(const Request& request) {
  return After(wire::FromWaitMs(request.wait_ms()));
}

wire::Message Encode(const Outcome& outcome) {
  v1::ControlReply reply;
  *reply.mutable_outcome() = wire::ToProto(outcome);
  return wire::Encode(reply);
}

}  // namespace

Reply HandleDescribe(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::DescribeRequest>(message));
  ShardReport report = services.shard.Report(request.table_name());
  if (request.generation() != 0) {
    EMBANK_RETURN_IF_ERROR(services.shard.SnapshotOf(request.generation()).status());
  } else {
    report.memory_available = services.shard.AvailableOnMachine();
  }
  return wire::MessageWriter(services.reply_memory).Finish(wire::ToProto(report));
}

Reply HandleForm(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::FormRequest>(message));
  EMBANK_ASSIGN_OR_RETURN(std::vector<Member> members, wire::FromProto(request.members()));
  EMBANK_RETURN_IF_ERROR(ValidatePartitionCount(request.partitions()));
  return Encode(
      services.coordinator.Form(std::move(members), request.partitions(), DeadlineOf(request)));
}

Reply HandleCreateTable(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::CreateTableRequest>(message));
  EMBANK_RETURN_IF_ERROR(services.shard.SnapshotOf(request.generation()).status());
  EMBANK_ASSIGN_OR_RETURN(const TableEntry table, wire::FromProto(request.table()));
  if (request.exist_ok() && request.replace()) {
    return absl::InvalidArgumentError("exist_ok and replace cannot both be set");
  }
  if (request.cancel()) {
    return Encode(services.coordinator.CancelCreate(table.id, DeadlineOf(request)));
  }
  IfExists if_exists = IfExists::kFail;
  if (request.exist_ok()) if_exists = IfExists::kKeepIfSame;
  if (request.replace()) if_exists = IfExists::kReplace;
  return Encode(services.coordinator.CreateTable(table, if_exists, DeadlineOf(request)));
}

Reply HandleDropTable(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::DropTableRequest>(message));
  EMBANK_RETURN_IF_ERROR(services.shard.SnapshotOf(request.generation()).status());
  return Encode(services.coordinator.DropTable(request.table_id(), DeadlineOf(request)));
}

Reply HandleReform(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::ReformRequest>(message));
  EMBANK_ASSIGN_OR_RETURN(const Layout layout, wire::FromProto(request.layout()));
  return Encode(services.coordinator.Reform(
      layout, {request.replaced_tables().begin(), request.replaced_tables().end()},
      DeadlineOf(request)));
}

Reply HandleCommit(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::CommitRequest>(message));
  if (!services.shard.SnapshotOf(RestorersGeneration(request.generation())).ok()) {
    EMBANK_RETURN_IF_ERROR(services.shard.SnapshotOf(request.generation()).status());
  }
  const std::vector<uint64_t> ids(request.table_ids().begin(), request.table_ids().end());
  EMBANK_RETURN_IF_ERROR(CheckLimit("tables", std::ssize(ids), kMaxTables));
  if (request.renew()) {
    services.coordinator.Renew(ids);
    return Encode(Outcome::Done());
  }
  const IfExists if_exists = request.replace() ? IfExists::kReplace : IfExists::kFail;
  return Encode(
      services.coordinator.Commit(request.generation(), ids, if_exists, DeadlineOf(request)));
}

Reply HandleClaim(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::ClaimRequest>(message));
  EMBANK_RETURN_IF_ERROR(services.shard.CheckInstance(request.instance()));
  if (request.release()) {
    services.shard.Release(request.generation());
  } else {
    EMBANK_RETURN_IF_ERROR(services.shard.Claim(request.generation()));
  }
  return wire::Encode(v1::ClaimReply());
}

Reply HandleSync(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::SyncRequest>(message));
  const Deadline deadline = DeadlineOf(request);
  EMBANK_RETURN_IF_ERROR(services.shard.CheckInstance(request.instance()));
  EMBANK_ASSIGN_OR_RETURN(const Catalog catalog, wire::FromProto(request.catalog()));
  EMBANK_RETURN_IF_ERROR(services.shard.Adopt(catalog));
  v1::SyncReply reply;
  *reply.mutable_build() = wire::ToProto(services.shard.WaitForBuild(deadline));
  return wire::Encode(reply);
}

}  // namespace embank
