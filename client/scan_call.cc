#include "client/scan_call.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "client/batch_plan.h"
#include "common/spec.h"
#include "common/status_macros.h"
#include "common/wire/call.h"
#include "common/wire/methods.h"
#include "embank/v1/shard.pb.h"

namespace embank::internal {

absl::Status ScanSome(const Cluster& cluster, const TableEntry& table, Scanned form, size_t most,
                      ScanPlace& place, RowVisitor visit) {
  if (place.generation == 0) place.generation = cluster.layout.generation;
  if (place.generation != cluster.layout.generation)
    return absl::AbortedError("a checkpoint was restored during the scan; start it again");
  const size_t row_bytes =
      form == Scanned::kFloats ? table.spec.dim * sizeof(float) : WholeRecordBytes(table.spec);
  for (size_t count = 0; count == 0 && place.shard < cluster.endpoints.size();) {
    v1::ScanRequest request;
    request.set_generation(cluster.layout.generation);
    request.set_table_id(table.id);
    request.mutable_from()->set_partition(place.partition);
    request.mutable_from()->set_cursor(place.cursor);
    request.set_most(std::min(most, UnitsPerPiece(row_bytes)));
    request.set_records(form == Scanned::kWholeRecords);
    wire::Call call{cluster.endpoints[place.shard].get()};
    call.channel = call.endpoint->LeaseChannel();
    call.request = wire::MessageWriter(call.channel).Finish(request);
    call.reply_bytes = request.most() * row_bytes;
    wire::CallAll(wire::kScan, {&call, 1}, {.timeout = cluster.timeout});

    v1::ScanReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(call, reply));
    count = arrays.ids.remaining() / sizeof(int64_t);
    if (count > most || arrays.values.remaining() != count * row_bytes) {
      return absl::InternalError(absl::StrCat("shard ", call.endpoint->address(),
                                              " sent rows that do not match their IDs"));
    }
    if (count > 0) visit(arrays.ids.Read<int64_t>(count), arrays.values.Rows(count, row_bytes));
    place.partition = reply.next().partition();
    place.cursor = reply.next().cursor();
    if (!reply.has_next()) ++place.shard;
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
