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
#include "common/wire/values.h"
#include "server/rpc/handlers/handlers.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

absl::StatusOr<GroupRank> ReadRank(const v1::GroupRequest& request) {
  EMBANK_RETURN_IF_ERROR(ValidateGroup(request.group(), request.rank(), request.world_size()));
  if (request.token() == 0) return absl::InvalidArgumentError("a rank needs a token other than 0");
  return GroupRank{request.group(), request.rank(), request.world_size(), request.mean(),
                   request.token()};
}

// What a waiting part's gradients lie in.
struct Payload {
  wire::Message message;
  wire::Arrays arrays;
  std::vector<Buffer> widened = {};
};

absl::StatusOr<GroupPart::Item> ReadItem(const v1::Part& proto, RequestPart& part,
                                         wire::ValueType value_type,
                                         const std::vector<uint32_t>& partitions,
                                         Payload& payload) {
  EMBANK_RETURN_IF_ERROR(CheckSettings(proto, Merge::kSum));
  if (part.has_bags) return absl::InvalidArgumentError("a group's parts have no bags");
  EMBANK_RETURN_IF_ERROR(CheckIds(part.ids, part.table->spec().rows));
  const Partitioner partitioner = part.table->partitioner();
  std::vector<uint8_t> covered(partitioner.partitions());
  for (const uint32_t partition : partitions) covered[partition] = 1;
  for (const int64_t id : part.ids) {
    if (covered[partitioner.Partition(id)] == 0)
      return absl::InvalidArgumentError(
          absl::StrCat("ID ", id, " is in none of the request's partitions"));
  }
  wire::ValueRows values =
      wire::ReadValues(payload.arrays.values, part.value_rows, part.dim(), value_type);
  EMBANK_RETURN_IF_ERROR(CheckFinite(values.rows, part.dim(), "gradient", part.ids));
  payload.widened.push_back(std::move(values.widened));
  const double lr = proto.has_lr() ? proto.lr() : LearningRate(part.table->spec().optimizer);
  return GroupPart::Item{
      part.table, 0, proto.step(), lr, std::move(part.ids), std::move(values.rows)};
}

Reply Steps(const Shard& shard, const std::vector<RequestPart>& parts) {
  EMBANK_RETURN_IF_ERROR(shard.CheckDevice());
  v1::WriteReply reply;
  for (const RequestPart& part : parts) reply.add_steps(part.table->step());
  return wire::Encode(reply);
}

}  // namespace

absl::Status BeginUpdateTogether(const Services& services, const wire::Message& message,
                                 LateReply reply) {
  v1::GroupRequest request;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, request));
  auto payload = std::make_shared<Payload>(Payload{message, std::move(arrays)});
  EMBANK_ASSIGN_OR_RETURN(const wire::ValueType value_type,
                          wire::ValueTypeFromProto(request.values_dtype()));
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit,
                          services.shard.Enter(request.generation(), Shard::Purpose::kWrite));
  EMBANK_ASSIGN_OR_RETURN(std::vector<RequestPart> parts,
                          ReadParts(visit, request.parts(), payload->arrays));
  EMBANK_RETURN_IF_ERROR(CheckTablesDiffer(parts));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("values", payload->arrays.values,
                                        wire::WireBytes(ValueBytes(parts), value_type)));
  if (parts.empty() || request.rounds_size() != request.parts_size() ||
      std::count(request.rounds().begin(), request.rounds().end(), 0) > 0)
    return absl::InvalidArgumentError(
        "a group's request needs parts, and a round above 0 for each");

  GroupPart part;
  EMBANK_ASSIGN_OR_RETURN(part.from, ReadRank(request));
  EMBANK_ASSIGN_OR_RETURN(part.partitions, ReadPartitions(*parts[0].table, request.partitions()));
  for (int i = 0; i < request.parts_size(); ++i) {
    absl::StatusOr<GroupPart::Item> item =
        ReadItem(request.parts(i), parts[i], value_type, part.partitions, *payload);
    EMBANK_RETURN_IF_ERROR(AboutTable(parts[i].table->spec().name, item.status()));
    part.items.emplace_back(*std::move(item)).round = request.rounds(i);
  }
  part.deadline = After(absl::Milliseconds(request.wait_ms()));
  part.has_ended = std::move(reply.has_ended);
  part.answer = [&shard = services.shard, send = std::move(reply.send), parts = std::move(parts),
                 payload = std::move(payload)](const absl::Status& status) {
    Reply answer =
        status.ok() ? absl::UnavailableError("") : status;  // Out of memory, it asks for a repeat.
    CatchExhaustion("", [&] {
      if (status.ok()) answer = Steps(shard, parts);
      return absl::OkStatus();
    }).IgnoreError();
    send(answer);
  };
  services.shard.rounds().Add(std::move(part));
  return absl::OkStatus();
}

Reply HandleJoinGroup(const Services& services, const wire::Message& message) {
  v1::GroupRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit,
                          services.shard.Enter(request.generation(), Shard::Purpose::kRead));
  EMBANK_ASSIGN_OR_RETURN(const GroupRank rank, ReadRank(request));
  EMBANK_RETURN_IF_ERROR(CheckLimit("parts", request.parts_size(), kMaxRequestParts));
  services.shard.rounds().Join(rank);
  const uint64_t writer = rank.writer();
  v1::JoinGroupReply reply;
  for (const v1::Part& part : request.parts()) {
    EMBANK_ASSIGN_OR_RETURN(const auto table, FindTable(*visit.snapshot, part.table_id()));
    EMBANK_ASSIGN_OR_RETURN(const auto partitions, ReadPartitions(*table, request.partitions()));
    uint64_t round = 0;
    for (const uint32_t partition : partitions)
      round = std::max(round, table->LastSequence(writer, partition));
    reply.add_rounds(round);
    reply.add_steps(table->step());
  }
  return wire::MessageWriter(services.reply_memory).Finish(reply);
}

}  // namespace embank
