// The calls that update and assign rows.
#include <memory>
#include <utility>
#include <vector>

#include "common/base/status_macros.h"
#include "common/rows/batch_checks.h"
#include "common/rows/merged_rows.h"
#include "common/wire/convert.h"
#include "common/wire/values.h"
#include "server/rpc/handlers/commit_write.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/request_parts.h"
#include "server/writes/row_write.h"

namespace embank {
namespace {

// Checks a part, and leaves `batch` with a row for each distinct ID, in place of one for each ID or
// bag.
absl::Status CheckAndMerge(const v1::Part& proto, const RequestPart& part, Merge merge,
                           RowBatch& batch) {
  EMBANK_RETURN_IF_ERROR(CheckSettings(proto, merge));
  EMBANK_RETURN_IF_ERROR(CheckFinite(batch.rows, part.dim(),
                                     merge == Merge::kSum ? "gradient" : "value",
                                     part.has_bags ? std::span<const int64_t>() : part.ids));
  const Deduped deduped = Dedup(part.ids);
  absl::StatusOr<Selection> selection = part.table->Select(deduped.ids);
  if (!selection.ok()) return part.table->Select(part.ids).status();  // With the true position.
  batch.selection = *std::move(selection);
  if (part.has_bags) {
    std::vector<const std::byte*> bag_rows(part.ids.size());
    for (size_t i = 0; i < bag_rows.size(); ++i) bag_rows[i] = batch.rows[part.bags[i]];
    batch.rows = std::move(bag_rows);
  }
  return MergeInPlace(deduped, part.weights, part.dim(), merge, batch.rows, batch.owned);
}

std::unique_ptr<RowWrite> MakeRowWrite(const v1::Part& proto, Merge merge, RowBatch batch) {
  if (merge == Merge::kKeepLast)
    return std::make_unique<RowAssignment>(std::move(batch), proto.step());
  const double lr = LearningRateOf(proto, *batch.table);
  return std::make_unique<RowUpdate>(std::move(batch), proto.step(), lr);
}

// Every part is checked before any takes memory, and all have their memory before any is applied.
absl::StatusOr<Write> PrepareRowWrite(Shard& shard, const wire::Message& message, Merge merge) {
  v1::WriteRequest request;
  EMBANK_ASSIGN_OR_RETURN(std::shared_ptr<RequestMemory> memory, DecodeWrite(message, request));
  wire::Arrays& arrays = memory->arrays;
  EMBANK_ASSIGN_OR_RETURN(const wire::ValueType value_type,
                          wire::ValueTypeFromProto(request.values_dtype()));
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit,
                          shard.Enter(request.generation(), Shard::Purpose::kWrite));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<RequestPart> parts,
                          ReadParts(visit, request.parts(), arrays));
  EMBANK_RETURN_IF_ERROR(
      CheckArraySize("values", arrays.values, wire::WireBytes(ValueBytes(parts), value_type)));
  EMBANK_ASSIGN_OR_RETURN(const WriteId id, CheckWriteId({request.writer(), request.sequence()}));
  EMBANK_RETURN_IF_ERROR(CheckTablesDiffer(parts));
  if (!parts.empty())
    EMBANK_RETURN_IF_ERROR(ReadPartitions(*parts[0].table, request.partitions()).status());

  std::vector<RowBatch> batches;
  batches.reserve(parts.size());
  for (const RequestPart& part : parts)
    batches.push_back({part.table, id, {}, memory->ReadRows(part, value_type)});
  EMBANK_RETURN_IF_ERROR(ForEachPart(
      parts, [&](int i) { return CheckAndMerge(request.parts(i), parts[i], merge, batches[i]); }));

  std::vector<std::unique_ptr<Change>> changes(parts.size());
  absl::Status reserved = ForEachPart(parts, [&](int i) {
    std::unique_ptr<RowWrite> change = MakeRowWrite(request.parts(i), merge, std::move(batches[i]));
    EMBANK_RETURN_IF_ERROR(change->Reserve());
    changes[i] = std::move(change);
    return absl::OkStatus();
  });
  if (!reserved.ok()) {
    EMBANK_RETURN_IF_ERROR(shard.CheckDevice());  // A broken GPU also refuses memory.
    return reserved;
  }
  return Write{std::move(visit.pass), std::move(memory), std::move(changes), ValueBytes(parts)};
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
