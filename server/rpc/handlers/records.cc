// The calls that move whole records, for checkpoints.
#include <algorithm>
#include <memory>
#include <utility>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/rows/dedup.h"
#include "server/rpc/handlers/commit_write.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/request_parts.h"
#include "server/writes/row_write.h"

namespace embank {
namespace {

struct RecordRequest {
  RequestPart part;
  Selection selection;
  size_t record_bytes = 0;
};

template <typename Request>
absl::StatusOr<RecordRequest> ReadRequest(const Shard::Visit& visit, const Request& request,
                                          wire::Arrays& arrays) {
  EMBANK_ASSIGN_OR_RETURN(std::vector<RequestPart> parts,
                          ReadParts(visit, request.parts(), arrays));
  if (parts.size() != 1 || parts[0].has_bags)
    return absl::InvalidArgumentError("a request for records has one part, without bags");
  const TableSpec& spec = parts[0].table->spec();
  EMBANK_RETURN_IF_ERROR(CheckLimit(
      "bytes of records", std::ssize(parts[0].ids) * WholeRecordBytes(spec), kMaxRequestBytes));
  absl::StatusOr<Selection> selection = parts[0].table->Select(parts[0].ids);
  EMBANK_RETURN_IF_ERROR(AboutTable(spec.name, selection.status()));
  return RecordRequest{std::move(parts[0]), *std::move(selection),
                       static_cast<size_t>(WholeRecordBytes(spec))};
}

// A restored table's pages are first touched here. Small writes are within the spare bytes.
absl::Status CheckMachineHasRoom(const Shard& shard, size_t bytes) {
  constexpr size_t kSmallWriteBytes = size_t{256} << 10;
  if (bytes <= kSmallWriteBytes) return absl::OkStatus();
  const std::optional<int64_t> left = shard.AvailableOnMachine();
  if (!left || *left >= TableMemory::kSpareBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError("its machine or cgroup has only " +
                                      FormatBytes(static_cast<double>(*left)) + " left");
}

absl::StatusOr<Write> PrepareRecordWrite(Shard& shard, const wire::Message& message) {
  v1::WriteRequest header;
  EMBANK_ASSIGN_OR_RETURN(std::shared_ptr<RequestMemory> memory, DecodeWrite(message, header));
  wire::Arrays& arrays = memory->arrays;
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit, shard.Enter(header.generation()));
  EMBANK_ASSIGN_OR_RETURN(RecordRequest request, ReadRequest(visit, header, arrays));
  const WriteId id = WriteIdOf(header);
  EMBANK_RETURN_IF_ERROR(CheckWriteId(id, *request.part.table));
  const std::vector<int64_t>& ids = request.part.ids;
  const size_t records = header.initial() ? 0 : ids.size();
  EMBANK_RETURN_IF_ERROR(CheckArraySize("values", arrays.values, records * request.record_bytes));
  const v1::Part& part = header.parts(0);
  if (!visit.holdings->IsStaged(part.table_id()) && part.mirror() == 0)
    return absl::InvalidArgumentError("records are written only to a staged table, or by a mirror");
  EMBANK_RETURN_IF_ERROR(visit.holdings->CheckWriter(part.table_id(), part.mirror()));
  if (Dedup(ids).ids.size() != ids.size())
    return absl::InvalidArgumentError("an ID has two records");

  if (visit.holdings->IsStaged(part.table_id()))
    EMBANK_RETURN_IF_ERROR(CheckMachineHasRoom(shard, ids.size() * request.record_bytes));

  RowBatch batch{request.part.table, id, std::move(request.selection),
                 arrays.values.Rows(records, request.record_bytes)};
  std::unique_ptr<Change> change;
  if (header.initial()) {
    change = std::make_unique<RowInitialization>(std::move(batch));
  } else {
    change = std::make_unique<RecordWrite>(std::move(batch));
  }
  EMBANK_RETURN_IF_ERROR(change->Reserve());
  Write write{std::move(visit.pass), std::move(memory)};
  write.changes.push_back(std::move(change));
  return write;
}

}  // namespace

Reply HandleReadRecords(const Services& services, const wire::Message& message) {
  v1::LookupRequest header;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, header));
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit, services.shard.Enter(header.generation()));
  EMBANK_ASSIGN_OR_RETURN(const RecordRequest request, ReadRequest(visit, header, arrays));
  const StoredTable& table = *request.part.table;
  if (table.spec().grow)
    return absl::InvalidArgumentError("a growing table's records are read by scanning it");
  wire::MessageWriter writer(services.reply_memory);
  std::byte* const out =
      writer.AddArray(wire::Field::kValues, request.part.ids.size() * request.record_bytes)
          .Reserve(0);
  if (header.cut() != 0) {
    EMBANK_ASSIGN_OR_RETURN(const auto cut, services.shard.cuts().Find(header.cut(), table));
    EMBANK_RETURN_IF_ERROR(cut->snapshot.ReadRecords(request.selection, out));
  } else {
    table.ReadRecords(request.selection, out);
  }
  EMBANK_RETURN_IF_ERROR(services.shard.CheckDevice());
  return std::move(writer).Finish(v1::LookupReply());
}

absl::Status HandleWriteRecords(const Services& services, const wire::Message& message,
                                LateReply reply) {
  const auto empty_reply = [](wire::MessageWriter writer, std::span<const Effect> /*effects*/) {
    return std::move(writer).Finish(v1::WriteReply());
  };
  return CommitWrite(services, PrepareRecordWrite(services.shard, message), empty_reply,
                     std::move(reply));
}

Reply HandleMakeRoom(const Services& services, const wire::Message& message) {
  v1::RoomRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit,
                          services.shard.Enter(request.generation(), Shard::Stay::kLong));
  EMBANK_ASSIGN_OR_RETURN(const auto table,
                          visit.holdings->FindForCall(request.table_id(), request.epoch()));
  EMBANK_ASSIGN_OR_RETURN(const auto partitions, ReadPartitions(*table, request.partitions()));
  const std::span<const int64_t> rows(request.rows().data(), request.rows().size());
  const auto is_count = [](int64_t count) { return count >= 0 && count <= UINT32_MAX; };
  if (!visit.holdings->IsStaged(request.table_id()) || !std::ranges::all_of(rows, is_count) ||
      rows.size() != table->partitioner().partitions())
    return absl::InvalidArgumentError("room is made in a staged table, by each partition's rows");
  EMBANK_RETURN_IF_ERROR(table->MakeRoom(partitions, rows, request.tight()));
  return wire::Encode(v1::RoomReply());
}

}  // namespace embank
