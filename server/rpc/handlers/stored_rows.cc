// The calls that are about which rows a table stores.
#include <memory>
#include <utility>

#include <embank/limits.h>

#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/declarations.h"
#include "common/model/spec.h"
#include "server/rpc/handlers/commit_write.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/request_parts.h"
#include "server/writes/removals.h"

namespace embank {
namespace {

absl::StatusOr<Write> PrepareDeletion(Shard& shard, const wire::Message& message) {
  v1::WriteRequest request;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, request));
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit, shard.Enter(request.generation()));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<RequestPart> parts,
                          ReadParts(visit, request.parts(), arrays));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("values", arrays.values, 0));
  if (parts.size() != 1 || parts[0].has_bags)
    return absl::InvalidArgumentError("a deletion has one part, without bags");
  StoredTable& table = *parts[0].table;
  const WriteId id = WriteIdOf(request);
  EMBANK_RETURN_IF_ERROR(CheckWriteId(id, table));
  EMBANK_RETURN_IF_ERROR(CheckGrows(table.spec()));
  EMBANK_RETURN_IF_ERROR(
      visit.holdings->CheckWriter(request.parts(0).table_id(), request.parts(0).mirror()));
  absl::StatusOr<Selection> selection = table.Select(parts[0].ids);
  EMBANK_RETURN_IF_ERROR(AboutTable(table.spec().name, selection.status()));
  Write write{std::move(visit.pass)};
  write.changes.push_back(std::make_unique<Deletion>(parts[0].table, id, *std::move(selection)));
  EMBANK_RETURN_IF_ERROR(write.changes[0]->Reserve());
  return write;
}

absl::StatusOr<Write> PrepareEviction(Shard& shard, const wire::Message& message) {
  v1::EvictRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit,
                          shard.Enter(request.generation(), Shard::Stay::kLong));
  EMBANK_ASSIGN_OR_RETURN(const auto table, FindTable(*visit.holdings, request));
  EMBANK_ASSIGN_OR_RETURN(const auto partitions, ReadPartitions(*table, request.partitions()));
  const WriteId id = WriteIdOf(request);
  EMBANK_RETURN_IF_ERROR(CheckWriteId(id, *table));
  EMBANK_RETURN_IF_ERROR(CheckGrows(table->spec()));
  EMBANK_RETURN_IF_ERROR(visit.holdings->CheckWriter(request.table_id(), request.mirror()));
  EMBANK_RETURN_IF_ERROR(ValidateIdleSteps(request.idle_steps()));
  Write write{std::move(visit.pass)};
  if (request.pack()) {
    write.changes.push_back(std::make_unique<Compaction>(table, partitions));
  } else {
    write.changes.push_back(
        std::make_unique<Eviction>(table, id, partitions, request.step(), request.idle_steps()));
  }
  EMBANK_RETURN_IF_ERROR(write.changes[0]->Reserve());
  return write;
}

wire::Message ReplyWithRemoved(wire::MessageWriter writer, std::span<const Effect> effects) {
  v1::RemoveReply reply;
  reply.set_removed(effects[0].removed);
  return std::move(writer).Finish(reply);
}

std::optional<DType> WeightsAs(const v1::ScanRequest& request) {
  if (!request.has_weights_as()) return std::nullopt;
  return static_cast<DType>(request.weights_as());
}

// What the reply has for each ID.
absl::StatusOr<int64_t> BytesOfEachRow(const v1::ScanRequest& request, const TableSpec& spec) {
  if (request.cut() != 0
          ? !request.records() || request.partitions().empty() || request.without_values()
          : request.since() != 0 || request.removed() || request.has_weights_as())
    return absl::InvalidArgumentError("changes need a cut, and a cut needs records and partitions");
  if (request.removed() || request.without_values()) return 0;
  if (!request.records()) return spec.dim * sizeof(float);
  const std::optional<DType> dtype = WeightsAs(request);
  if (!dtype) return WholeRecordBytes(spec);
  if (Declare(*dtype).bytes > 0) return RowBytes(*dtype, spec.dim);
  return absl::InvalidArgumentError("weights_as must be " + StoredTypeNames());
}

absl::StatusOr<std::optional<ScanPlace>> ScanCut(const TableCut& cut,
                                                 const v1::ScanRequest& request,
                                                 std::span<const uint32_t> partitions,
                                                 size_t row_bytes, std::vector<int64_t>& ids,
                                                 std::byte* out) {
  std::optional<ChangesIn> changes;
  if (request.since() != 0 || request.removed()) {
    EMBANK_ASSIGN_OR_RETURN(changes, cut.ChangesSince(request.since()));
  }
  for (const uint32_t partition : partitions) {
    if (partition < request.from().partition()) continue;
    EMBANK_RETURN_IF_ERROR(cut.snapshot.CheckHas(partition));
    const uint64_t cursor = partition == request.from().partition() ? request.from().cursor() : 0;
    const size_t most = request.most() - ids.size();
    std::optional<uint64_t> next;
    if (changes && request.removed()) {
      const size_t before = ids.size();
      next = changes->ListRemoved(partition, cursor, most, ids);
      if (cut.snapshot.is_live()) cut.snapshot.LeaveOutStored(partition, before, ids);
    } else {
      EMBANK_ASSIGN_OR_RETURN(
          next, cut.snapshot.List(partition, cursor, most, changes ? &*changes : nullptr, ids,
                                  out + ids.size() * row_bytes, WeightsAs(request)));
    }
    if (next) return ScanPlace{partition, *next};
  }
  return std::nullopt;
}

}  // namespace

absl::Status HandleDelete(const Services& services, const wire::Message& message, LateReply reply) {
  return CommitWrite(services, PrepareDeletion(services.shard, message), ReplyWithRemoved,
                     std::move(reply));
}

absl::Status HandleEvict(const Services& services, const wire::Message& message, LateReply reply) {
  return CommitWrite(services, PrepareEviction(services.shard, message), ReplyWithRemoved,
                     std::move(reply));
}

Reply HandleScan(const Services& services, const wire::Message& message) {
  v1::ScanRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  if (request.records()) EMBANK_RETURN_IF_ERROR(services.role.CheckHasRecords());
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit, services.shard.Enter(request.generation()));
  EMBANK_ASSIGN_OR_RETURN(const auto table, FindTable(*visit.holdings, request));
  EMBANK_ASSIGN_OR_RETURN(const auto partitions, ReadPartitions(*table, request.partitions()));

  EMBANK_ASSIGN_OR_RETURN(const int64_t row_bytes, BytesOfEachRow(request, table->spec()));
  if (request.most() == 0)
    return absl::InvalidArgumentError("a scan must ask for at least one row");
  EMBANK_RETURN_IF_ERROR(CheckLimit("IDs", request.most(), kMaxRequestIds));
  EMBANK_RETURN_IF_ERROR(CheckLimit("bytes of rows", request.most() * row_bytes, kMaxRequestBytes));

  wire::MessageWriter writer(services.reply_memory);
  std::byte* const rows =
      writer.AddArray(wire::Field::kValues, request.most() * row_bytes).Reserve(0);
  std::vector<int64_t> ids;
  std::optional<ScanPlace> next;
  if (request.cut() != 0) {
    EMBANK_ASSIGN_OR_RETURN(const auto cut, services.shard.cuts().Find(request.cut(), *table));
    EMBANK_ASSIGN_OR_RETURN(next, ScanCut(*cut, request, partitions, row_bytes, ids, rows));
  } else {
    const RowForm form = request.records() ? RowForm::kWholeRecord : RowForm::kFloats;
    next = table->Scan({request.from().partition(), request.from().cursor()}, request.most(), ids,
                       rows, request.without_values() ? RowForm::kNothing : form, partitions);
  }
  EMBANK_RETURN_IF_ERROR(services.shard.CheckDevice());
  if (row_bytes > 0) writer.ShortenLastArray(wire::Field::kValues, ids.size() * row_bytes);
  writer.AddArray(wire::Field::kIds, ids.size() * sizeof(int64_t)).Append(ids);
  v1::ScanReply reply;
  if (next) {
    reply.mutable_next()->set_partition(next->partition);
    reply.mutable_next()->set_cursor(next->cursor);
  }
  return std::move(writer).Finish(reply);
}

}  // namespace embank
