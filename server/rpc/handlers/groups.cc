// The calls of synchronous groups.
#include <algorithm>
#include <memory>
#include <utility>

#include <embank/limits.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/wire/convert.h"
#include "server/rpc/handlers/commit_write.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

absl::StatusOr<GroupRank> ReadRank(const v1::GroupRequest& request) {
  EMBANK_RETURN_IF_ERROR(ValidateGroup(request.group(), request.rank(), request.world_size()));
  if (request.token() == 0) return absl::InvalidArgumentError("a rank needs a token other than 0");
  return GroupRank{request.group(), request.rank(), request.world_size(), request.mean(),
                   request.token()};
}

absl::Status CheckCovers(const PartitionSet& partitions, const RequestPart& part) {
  EMBANK_RETURN_IF_ERROR(CheckIds(part.ids, part.table->spec().rows));
  const Partitioner partitioner = part.table->partitioner();
  for (const int64_t id : part.ids) {
    if (!partitions.Has(partitioner.Partition(id)))
      return absl::InvalidArgumentError(
          absl::StrCat("ID ", id, " is in none of the request's partitions"));
  }
  return absl::OkStatus();
}

absl::StatusOr<PartitionSet> ReadPartitionSet(const StoredTable& table,
                                              const v1::GroupRequest& request) {
  EMBANK_ASSIGN_OR_RETURN(const auto partitions, ReadPartitions(table, request.partitions()));
  return PartitionSet(table.partitioner().partitions(), partitions);
}

absl::Status ReadItems(const v1::GroupRequest& request, std::vector<RequestPart>& parts,
                       wire::ValueType value_type, RequestMemory& memory, GroupPart& part) {
  part.items.reserve(parts.size());
  for (int i = 0; i < request.parts_size(); ++i) {
    const v1::Part& proto = request.parts(i);
    part.items.push_back({parts[i].table,
                          request.rounds(i),
                          proto.step(),
                          LearningRateOf(proto, *parts[i].table),
                          {.rows = memory.ReadRows(parts[i], value_type)},
                          Beta1Of(proto)});
  }
  return ForEachPart(parts, [&](int i) -> absl::Status {
    EMBANK_RETURN_IF_ERROR(CheckSettings(request.parts(i), *parts[i].table, Merge::kSum));
    EMBANK_RETURN_IF_ERROR(CheckCovers(part.partitions, parts[i]));
    Gradients& gradients = part.items[i].gradients;
    EMBANK_ASSIGN_OR_RETURN(gradients, TakeGradients(parts[i], std::move(gradients.rows)));
    return absl::OkStatus();
  });
}

// What a part holds while it waits: its request, and what has been read from that.
int64_t BytesOf(const GroupPart& part, size_t request_bytes) {
  size_t bytes = request_bytes;
  for (const GroupPart::Item& item : part.items) {
    const auto& [ids, rows, bags, weights, largest] = item.gradients;
    bytes += sizeof(item) + sizeof(Contribution) + sizeof(Round) + std::span(ids).size_bytes() +
             std::span(rows).size_bytes() + std::span(bags).size_bytes() +
             std::span(weights).size_bytes();
  }
  return static_cast<int64_t>(bytes);
}

// It holds none of the request's memory, which goes when a repeat replaces the part.
GroupCall MakeGroupCall(const Services& services, const GroupPart& part, LateReply reply) {
  std::vector<std::shared_ptr<const StoredTable>> tables;
  tables.reserve(part.items.size());
  for (const GroupPart::Item& item : part.items) tables.push_back(item.table);
  auto answer = [&shard = services.shard, memory = services.reply_memory,
                 send = std::move(reply.send),
                 tables = std::move(tables)](const absl::Status& status) {
    if (!status.ok()) return send(status);
    Reply steps = absl::UnavailableError("");  // Which asks for a repeat, if memory runs out.
    CatchExhaustion("", [&] {
      v1::WriteReply proto;
      for (const auto& table : tables) proto.add_steps(table->step());
      const absl::Status device = shard.CheckDevice();
      steps = device.ok() ? Reply(wire::MessageWriter(memory).Finish(proto)) : device;
      return absl::OkStatus();
    }).IgnoreError();
    send(steps);
  };
  return {reply.key, std::move(reply.has_ended), std::move(answer)};
}

}  // namespace

absl::Status HandleUpdateTogether(const Services& services, const wire::Message& message,
                                  LateReply reply) {
  v1::GroupRequest request;
  EMBANK_ASSIGN_OR_RETURN(std::shared_ptr<RequestMemory> memory, DecodeWrite(message, request));
  EMBANK_ASSIGN_OR_RETURN(const wire::ValueType value_type,
                          wire::ValueTypeFromProto(request.values_dtype()));
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit, services.shard.Enter(request.generation()));
  EMBANK_ASSIGN_OR_RETURN(std::vector<RequestPart> parts,
                          ReadParts(visit, request.parts(), memory->arrays));
  EMBANK_RETURN_IF_ERROR(CheckTablesDiffer(parts));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("values", memory->arrays.values,
                                        wire::WireBytes(ValueBytes(parts), value_type)));
  if (parts.empty() || request.rounds_size() != request.parts_size() ||
      std::count(request.rounds().begin(), request.rounds().end(), 0) > 0)
    return absl::InvalidArgumentError(
        "a group's request needs parts, and a round above 0 for each");

  GroupPart part;
  EMBANK_ASSIGN_OR_RETURN(part.from, ReadRank(request));
  EMBANK_ASSIGN_OR_RETURN(part.partitions, ReadPartitionSet(*parts[0].table, request));
  EMBANK_RETURN_IF_ERROR(ReadItems(request, parts, value_type, *memory, part));
  part.deadline = After(absl::Milliseconds(request.wait_ms()));
  part.begun = request.begun();
  part.bytes = BytesOf(part, message.size() + (memory->widened.empty() ? 0 : ValueBytes(parts)));
  part.memory = std::move(memory);
  GroupCall call = MakeGroupCall(services, part, std::move(reply));
  services.shard.rounds().Add(std::move(part), std::move(call), std::move(visit.pass));
  return absl::OkStatus();
}

Reply HandleJoinGroup(const Services& services, const wire::Message& message) {
  v1::GroupRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit, services.shard.Enter(request.generation()));
  EMBANK_ASSIGN_OR_RETURN(const GroupRank rank, ReadRank(request));
  EMBANK_RETURN_IF_ERROR(CheckLimit("parts", request.parts_size(), kMaxRequestParts));
  services.shard.rounds().Join(rank);
  const uint64_t writer = rank.writer();
  v1::JoinGroupReply reply;
  for (const v1::Part& part : request.parts()) {
    EMBANK_ASSIGN_OR_RETURN(const auto table, FindTable(*visit.holdings, part));
    EMBANK_ASSIGN_OR_RETURN(const PartitionSet partitions, ReadPartitionSet(*table, request));
    reply.add_rounds(table->marks().LastSequence(writer, partitions));
    reply.add_steps(table->step());
  }
  return wire::MessageWriter(services.reply_memory).Finish(reply);
}

}  // namespace embank
