// The calls that update and assign rows.
#include <algorithm>
#include <array>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "common/base/status_macros.h"
#include "common/rows/batch_checks.h"
#include "common/rows/codec.h"
#include "common/rows/merged_rows.h"
#include "common/wire/convert.h"
#include "common/wire/values.h"
#include "server/rpc/handlers/commit_write.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/request_parts.h"
#include "server/writes/row_write.h"

namespace embank {
namespace {

// A repeated ID takes its last row.
absl::StatusOr<std::unique_ptr<RowWrite>> MakeAssignment(
    const v1::Part& proto, const RequestPart& part, WriteId id,
    const std::vector<const std::byte*>& rows) {
  EMBANK_RETURN_IF_ERROR(LargestFinite(rows, part.dim(), "value", part.ids).status());
  EMBANK_RETURN_IF_ERROR(CheckStorable(part.table->spec().dtype, part.dim(), rows, part.ids));
  const Deduped deduped = Dedup(part.ids);
  absl::StatusOr<Selection> selection = part.table->Select(deduped.ids);
  if (!selection.ok()) return part.table->Select(part.ids).status();  // With the true position.
  RowBatch batch{part.table, id, *std::move(selection),
                 std::vector<const std::byte*>(deduped.ids.size())};
  for (size_t i = 0; i < rows.size(); ++i) batch.rows[deduped.inverse[i]] = rows[i];
  return std::make_unique<RowAssignment>(std::move(batch), proto.step());
}

absl::StatusOr<std::unique_ptr<RowWrite>> MakeUpdate(const v1::Part& proto, RequestPart& part,
                                                     WriteId id,
                                                     std::vector<const std::byte*> rows) {
  EMBANK_ASSIGN_OR_RETURN(const Gradients gradients, TakeGradients(part, std::move(rows)));
  EMBANK_ASSIGN_OR_RETURN(RowBatch batch,
                          SumGradients(part.table, id, std::array{GradientSource{&gradients}}));
  return std::make_unique<RowUpdate>(std::move(batch), proto.step(),
                                     LearningRateOf(proto, *part.table), Beta1Of(proto));
}

// Every part is checked before any takes memory, and all have their memory before any is applied.
absl::StatusOr<Write> PrepareRowWrite(Shard& shard, const wire::Message& message, Merge merge) {
  v1::WriteRequest request;
  EMBANK_ASSIGN_OR_RETURN(std::shared_ptr<RequestMemory> memory, DecodeWrite(message, request));
  wire::Arrays& arrays = memory->arrays;
  EMBANK_ASSIGN_OR_RETURN(const wire::ValueType value_type,
                          wire::ValueTypeFromProto(request.values_dtype()));
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit, shard.Enter(request.generation()));
  EMBANK_ASSIGN_OR_RETURN(std::vector<RequestPart> parts,
                          ReadParts(visit, request.parts(), arrays));
  EMBANK_RETURN_IF_ERROR(
      CheckArraySize("values", arrays.values, wire::WireBytes(ValueBytes(parts), value_type)));
  EMBANK_RETURN_IF_ERROR(CheckTablesDiffer(parts));
  if (!parts.empty())
    EMBANK_RETURN_IF_ERROR(ReadPartitions(*parts[0].table, request.partitions()).status());

  std::vector<std::vector<const std::byte*>> rows;
  rows.reserve(parts.size());
  for (const RequestPart& part : parts) rows.push_back(memory->ReadRows(part, value_type));
  const WriteId id = WriteIdOf(request);
  std::vector<std::unique_ptr<RowWrite>> changes(parts.size());
  EMBANK_RETURN_IF_ERROR(ForEachPart(parts, [&](int i) -> absl::Status {
    const v1::Part& proto = request.parts(i);
    EMBANK_RETURN_IF_ERROR(CheckWriteId(id, *parts[i].table));
    EMBANK_RETURN_IF_ERROR(CheckSettings(proto, *parts[i].table, merge));
    EMBANK_RETURN_IF_ERROR(visit.holdings->CheckWriter(proto.table_id(), proto.mirror()));
    EMBANK_ASSIGN_OR_RETURN(changes[i], merge == Merge::kSum
                                            ? MakeUpdate(proto, parts[i], id, std::move(rows[i]))
                                            : MakeAssignment(proto, parts[i], id, rows[i]));
    return absl::OkStatus();
  }));

  absl::Status reserved;
  const auto reserves = [](const RequestPart& part) {
    return part.table->spec().grow || part.table->stripes().has_preservers();
  };
  if (std::ranges::any_of(parts, reserves))
    reserved = ForEachPart(parts, [&](int i) { return changes[i]->Reserve(); });
  if (!reserved.ok()) {
    EMBANK_RETURN_IF_ERROR(shard.CheckDevice());  // A broken GPU also refuses memory.
    return reserved;
  }
  return Write{std::move(visit.pass),
               std::move(memory),
               {std::make_move_iterator(changes.begin()), std::make_move_iterator(changes.end())},
               NamedBytes(parts),
               parts.empty()
                   ? std::vector<uint32_t>()
                   : std::vector(request.partitions().begin(), request.partitions().end())};
}

wire::Message ReplyWithSteps(wire::MessageWriter writer, std::span<const Effect> effects) {
  v1::WriteReply reply;
  for (const Effect& effect : effects) reply.add_steps(effect.step);
  return std::move(writer).Finish(reply);
}

}  // namespace

absl::Status HandleUpdate(const Services& services, const wire::Message& message, LateReply reply) {
  return CommitWrite(services, PrepareRowWrite(services.shard, message, Merge::kSum),
                     ReplyWithSteps, std::move(reply));
}

absl::Status HandleAssign(const Services& services, const wire::Message& message, LateReply reply) {
  return CommitWrite(services, PrepareRowWrite(services.shard, message, Merge::kKeepLast),
                     ReplyWithSteps, std::move(reply));
}

}  // namespace embank
