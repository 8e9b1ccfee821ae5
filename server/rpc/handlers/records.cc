// The calls that move whole records, for checkpoints.
#include <utility>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/rows/dedup.h"
#include "server/rpc/handlers/apply.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

struct RecordRequest {
  RequestPart part;
  StoredTable::Selection selection;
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
  absl::StatusOr<StoredTable::Selection> selection = parts[0].table->Select(parts[0].ids);
  EMBANK_RETURN_IF_ERROR(AboutTable(spec.name, selection.status()));
  return RecordRequest{std::move(parts[0]), *std::move(selection),
                       static_cast<size_t>(WholeRecordBytes(spec))};
}

}  // namespace

Reply HandleReadRecords(const Services& services, const wire::Message& message) {
  v1::LookupRequest header;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, header));
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit,
                          services.shard.Enter(header.generation(), Shard::Purpose::kRead));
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

Reply HandleWriteRecords(const Services& services, const wire::Message& message) {
  v1::WriteRequest header;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, header));
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit,
                          services.shard.Enter(header.generation(), Shard::Purpose::kWrite));
  EMBANK_ASSIGN_OR_RETURN(RecordRequest request, ReadRequest(visit, header, arrays));
  EMBANK_ASSIGN_OR_RETURN(const WriteId id, CheckWriteId({header.writer(), header.sequence()}));
  const std::vector<int64_t>& ids = request.part.ids;
  EMBANK_RETURN_IF_ERROR(
      CheckArraySize("values", arrays.values, ids.size() * request.record_bytes));
  if (!visit.snapshot->IsStaged(header.parts(0).table_id()))
    return absl::InvalidArgumentError("records are written only to a staged table");
  if (Dedup(ids).ids.size() != ids.size())
    return absl::InvalidArgumentError("an ID has two records");

  const std::vector<const std::byte*> records =
      arrays.values.Rows(ids.size(), request.record_bytes);
  StoredTable& table = *request.part.table;
  StoredTable::PreparedWrite write;
  EMBANK_RETURN_IF_ERROR(table.PrepareAssign(std::move(request.selection), 0, id, write));
  return Apply(services, [&] {
    table.WriteRecords(write, records);
    return wire::MessageWriter(services.reply_memory).Finish(v1::WriteReply());
  });
}

}  // namespace embank
