// The calls that move whole records, for checkpoints.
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

absl::StatusOr<Write> PrepareRecordWrite(Shard& shard, const wire::Message& message) {
  v1::WriteRequest header;
  EMBANK_ASSIGN_OR_RETURN(std::shared_ptr<RequestMemory> memory, DecodeWrite(message, header));
  wire::Arrays& arrays = memory->arrays;
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit, shard.Enter(header.generation()));
  EMBANK_ASSIGN_OR_RETURN(RecordRequest request, ReadRequest(visit, header, arrays));
  const WriteId id = WriteIdOf(header);
  EMBANK_RETURN_IF_ERROR(CheckWriteId(id, *request.part.table));
  const std::vector<int64_t>& ids = request.part.ids;
  EMBANK_RETURN_IF_ERROR(
      CheckArraySize("values", arrays.values, ids.size() * request.record_bytes));
  if (!visit.holdings->IsStaged(header.parts(0).table_id()))
    return absl::InvalidArgumentError("records are written only to a staged table");
  if (Dedup(ids).ids.size() != ids.size())
    return absl::InvalidArgumentError("an ID has two records");

  auto change =
      std::make_unique<RecordWrite>(RowBatch{request.part.table, id, std::move(request.selection),
                                             arrays.values.Rows(ids.size(), request.record_bytes)});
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
  table.ReadRecords(
      request.selection,
      writer.AddArray(wire::Field::kValues, request.part.ids.size() * request.record_bytes)
          .Reserve(0));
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

}  // namespace embank
