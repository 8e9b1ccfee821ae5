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

absl::StatusOr<GroupPart::Item> ReadItem(const v1::Part& proto, RequestPart& part,
                                         wire::ValueType value_type,
                                         const std::vector<uint32_t>& partitions,
                                         RequestMemory& memory) {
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
  std::vector<const std::byte*> rows = memory.ReadRows(part, value_type);
  EMBANK_RETURN_IF_ERROR(CheckFinite(rows, part.dim(), "gradient", part.ids));
  return GroupPart::Item{.table = part.table,
                         .step = proto.step(),
                         .lr = LearningRateOf(proto, *part.table),
                         .ids = std::move(part.ids),
                         .gradients = std::move(rows)};
}

Reply Steps(const Shard& shard, const std::vector<RequestPart>& parts) {
  EMBANK_RETURN_IF_ERROR(shard.CheckDevice());
  v1::WriteReply reply;
  for (const RequestPart& part : parts) reply.add_steps(part.table->step());
  return wire::Encode(reply);
}

}  // namespace

absl::Status HandleUpdateTogether(const Services& services, const wire::Message& message,
                                  LateReply reply) {
  v1::GroupRequest request;
  EMBANK_ASSIGN_OR_RETURN(std::shared_ptr<RequestMemory> memory, DecodeWrite(message, request));
  EMBANK_ASSIGN_OR_RETURN(const wire::ValueType value_type,
                          wire::ValueTypeFromProto(request.values_dtype()));
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit,
                          services.shard.Enter(request.generation(), Shard::Purpose::kWrite));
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
  EMBANK_ASSIGN_OR_RETURN(part.partitions, ReadPartitions(*parts[0].table, request.partitions()));
  for (int i = 0; i < request.parts_size(); ++i) {
    absl::StatusOr<GroupPart::Item> item =
        ReadItem(request.parts(i), parts[i], value_type, part.partitions, *memory);
    EMBANK_RETURN_IF_ERROR(AboutTable(parts[i].table->spec().name, item.status()));
    part.items.emplace_back(*std::move(item)).round = request.rounds(i);
  }
  part.deadline = After(absl::Milliseconds(request.wait_ms()));
  part.has_ended = std::move(reply.has_ended);
  part.answer = [&shard = services.shard, send = std::move(reply.send), parts = std::move(parts),
                 memory = std::move(memory)](const absl::Status& status) {
    // If there is no memory for the reply, UNAVAILABLE asks for a repeat.
    Reply answer = status.ok() ? absl::UnavailableError("") : status;
    CatchExhaustion("", [&] {
      if (status.ok()) answer = Steps(shard, parts);
      return absl::OkStatus();
    }).IgnoreError();
    send(answer);
  };
  services.shard.rounds().Add(std::move(part), std::move(visit.pass));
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
    EMBANK_ASSIGN_OR_RETURN(const auto table, FindTable(*visit.holdings, part.table_id()));
    EMBANK_ASSIGN_OR_RETURN(const auto partitions, ReadPartitions(*table, request.partitions()));
    uint64_t round = 0;
    for (const uint32_t partition : partitions)
      round = std::max(round, table->stripes().LastSequence(writer, partition));
    reply.add_rounds(round);
    reply.add_steps(table->step());
  }
  return wire::MessageWriter(services.reply_memory).Finish(reply);
}

}  // namespace embank
