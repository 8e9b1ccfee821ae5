#include <algorithm>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/wire/convert.h"
#include "common/wire/shipments.h"
#include "server/replication/follower.h"
#include "server/replication/replicator.h"
#include "server/rpc/handlers/handlers.h"
#include "server/rpc/handlers/request_parts.h"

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

// That this is not the coordinator is said as the call's status, like any misrouting.
Reply Coordinated(const Services& services, const Outcome& outcome) {
  if (absl::IsFailedPrecondition(outcome.status) && !services.coordinator.IsInCharge())
    return outcome.status;
  return Encode(outcome);
}

}  // namespace

Reply HandleDescribe(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::DescribeRequest>(message));
  ShardReport report = services.shard.Report(
      request.without_tables() ? std::nullopt : std::optional(request.table_name()));
  if (request.generation() != 0) {
    EMBANK_ASSIGN_OR_RETURN(const auto holdings, services.shard.HoldingsOf(request.generation()));
    // It may be opening them.
    for (const TableReport& table : report.tables) {
      if (!request.knows_epochs() && !table.entry.staged)
        holdings->FindForCall(table.entry.id, std::nullopt).IgnoreError();
    }
  } else if (!request.without_tables()) {
    report.memory_available = services.shard.AvailableOnMachine();
  }
  return wire::MessageWriter(services.reply_memory).Finish(wire::ToProto(report));
}

Reply HandleForm(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::FormRequest>(message));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<Member> members, wire::FromProto(request.members()));
  EMBANK_RETURN_IF_ERROR(ValidatePartitionCount(request.partitions()));
  return Encode(services.role.Form(members, request.partitions(), DeadlineOf(request)));
}

Reply HandleCreateTable(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::CreateTableRequest>(message));
  EMBANK_RETURN_IF_ERROR(services.shard.HoldingsOf(request.generation()).status());
  EMBANK_ASSIGN_OR_RETURN(const TableEntry table, wire::FromProto(request.table()));
  if (table.epoch != 0) return absl::InvalidArgumentError("a new table has no epoch");
  if (request.exist_ok() && request.replace()) {
    return absl::InvalidArgumentError("exist_ok and replace cannot both be set");
  }
  if (request.cancel()) {
    return Coordinated(services, services.coordinator.CancelCreate(table.id, DeadlineOf(request)));
  }
  IfExists if_exists = IfExists::kFail;
  if (request.exist_ok()) if_exists = IfExists::kKeepIfSame;
  if (request.replace()) if_exists = IfExists::kReplace;
  return Coordinated(services,
                     services.coordinator.CreateTable(table, if_exists, DeadlineOf(request)));
}

Reply HandleDropTable(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::DropTableRequest>(message));
  EMBANK_RETURN_IF_ERROR(services.shard.HoldingsOf(request.generation()).status());
  return Coordinated(services,
                     services.coordinator.DropTable(request.table_id(), DeadlineOf(request)));
}

Reply HandleReform(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::ReformRequest>(message));
  Control::Reformation reformation;
  auto& [layout, replaced, keeps_tables, staged, lost] = reformation;
  EMBANK_ASSIGN_OR_RETURN(layout, wire::FromProto(request.layout()));
  EMBANK_ASSIGN_OR_RETURN(staged, wire::FromProto(request.staged()));
  EMBANK_ASSIGN_OR_RETURN(lost, wire::PartitionsFromProto(request.lost(), layout.PartitionCount()));
  keeps_tables = request.keep_tables();
  replaced.assign(request.replaced_tables().begin(), request.replaced_tables().end());
  return Encode(services.coordinator.Reform(reformation, DeadlineOf(request)));
}

Reply HandleStage(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::StageRequest>(message));
  EMBANK_RETURN_IF_ERROR(services.shard.HoldingsOf(request.generation()).status());
  Staging staging{{},
                  {request.counted_table_ids().begin(), request.counted_table_ids().end()},
                  request.spare_bytes()};
  EMBANK_ASSIGN_OR_RETURN(staging.tables, wire::FromProto(request.tables()));
  return Coordinated(
      services, services.coordinator.Stage(request.generation(), staging, DeadlineOf(request)));
}

Reply HandleCommit(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::CommitRequest>(message));
  if (!services.shard.HoldingsOf(RestorersGeneration(request.generation())).ok()) {
    EMBANK_RETURN_IF_ERROR(services.shard.HoldingsOf(request.generation()).status());
  }
  const std::vector<uint64_t> ids(request.table_ids().begin(), request.table_ids().end());
  EMBANK_RETURN_IF_ERROR(CheckLimit("tables", std::ssize(ids), kMaxTables));
  if (request.renew()) {
    if (!services.coordinator.IsInCharge())
      return absl::FailedPreconditionError("not the coordinator");
    services.coordinator.Renew(ids);
    return Encode(Outcome::Done());
  }
  EMBANK_RETURN_IF_ERROR(CheckLimit("steps", request.first_step(), int64_t{1} << 62));
  const IfExists if_exists = request.replace() ? IfExists::kReplace : IfExists::kFail;
  return Coordinated(services, services.coordinator.Commit(request.generation(),
                                                           {ids, if_exists, request.epoch(),
                                                            request.first_step(), request.mirror()},
                                                           DeadlineOf(request)));
}

Reply HandleRebalance(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::RebalanceRequest>(message));
  EMBANK_RETURN_IF_ERROR(services.shard.HoldingsOf(request.generation()).status());
  if (request.id() == 0) return absl::InvalidArgumentError("the rebalancing has no ID");
  EMBANK_RETURN_IF_ERROR(CheckLimit(
      "shards",
      request.add_size() + std::max(request.remove_size(), request.remove_addresses_size()),
      kMaxPartitions));
  Control::Change change{{},
                         {request.remove().begin(), request.remove().end()},
                         {request.remove_addresses().begin(), request.remove_addresses().end()}};
  if (request.add_size() > 0) {
    EMBANK_ASSIGN_OR_RETURN(change.add, wire::FromProto(request.add()));
  }
  const auto asked_at =
      request.has_layout_version() ? std::optional(request.layout_version()) : std::nullopt;
  return Coordinated(services, services.coordinator.Rebalance(request.id(), change, asked_at,
                                                              DeadlineOf(request)));
}

Reply HandleShip(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const wire::AddressedShipment request, wire::DecodeShipment(message));
  EMBANK_RETURN_IF_ERROR(services.shard.CheckInstance(request.instance));
  EMBANK_RETURN_IF_ERROR(services.replicator != nullptr
                             ? TakeJoinShipment(services.replicator->node(), request.shipment)
                             : services.shard.Receive(request.shipment));
  return wire::Encode(v1::ShipReply());
}

Reply HandleActivate(const Services& services, const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const auto request, Parse<v1::ActivateRequest>(message));
  EMBANK_RETURN_IF_ERROR(services.shard.CheckInstance(request.instance()));
  EMBANK_RETURN_IF_ERROR(services.shard.Activate(request.generation(), request.move()));
  return wire::Encode(v1::ShipReply());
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
  EMBANK_ASSIGN_OR_RETURN(const Outcome work, services.role.Sync(catalog, deadline));
  v1::SyncReply reply;
  *reply.mutable_work() = wire::ToProto(work);
  return wire::Encode(reply);
}

}  // namespace embank
