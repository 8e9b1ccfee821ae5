#include "client/read/scan_call.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "client/batch/limits.h"
#include "client/routing/attempts.h"
#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/model/spec.h"
#include "common/transport/call_writer.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"
#include "embank/v1/shard.pb.h"

namespace embank::internal {

namespace {

// Those that are left from `place` on, and are on the same shard as it.
void ListPartitions(const Layout& layout, const ScanPlace& place, v1::ScanRequest& request) {
  for (uint32_t partition = place.partition; partition < layout.PartitionCount(); ++partition) {
    if (!place.scanned[partition] && layout.OwnerOf(partition) == layout.OwnerOf(place.partition))
      request.add_partitions(partition);
  }
}

void MoveOn(const v1::ScanRequest& request, const v1::ScanReply& reply, ScanPlace& place) {
  for (const uint32_t partition : request.partitions())
    place.scanned[partition] = !reply.has_next() || partition < reply.next().partition();
  place.cursor = reply.next().cursor();
  place.partition =
      reply.has_next()
          ? reply.next().partition()
          : std::find(place.scanned.begin(), place.scanned.end(), false) - place.scanned.begin();
  place.ended = place.partition >= place.scanned.size();
}

// At most: a shard of release 0.1.0 sends rows with kIds too.
size_t BytesOfEachRow(const TableState& table, const ScanOptions& options) {
  if (options.form == Scanned::kRemovedIds) return 0;
  if (options.form == Scanned::kWeights) return RowBytes(options.dtype, table.dim());
  return options.form == Scanned::kWholeRecords ? WholeRecordBytes(table.entry.spec)
                                                : table.row_bytes();
}

struct Answered {
  std::shared_ptr<const Cluster> cluster;  // It keeps the call's endpoint alive.
  wire::Call call;
};

// Sets the request's partitions too.
absl::StatusOr<Answered> Ask(Router& router, const ScanPlace& place, size_t row_bytes,
                             v1::ScanRequest& request) {
  for (Attempts attempts(router);;) {
    const std::shared_ptr<const Cluster> cluster = attempts.cluster();
    request.clear_partitions();
    ListPartitions(cluster->layout, place, request);
    if (attempts.count() > 0) request.mutable_partitions()->Truncate(1);  // Others may be moving.
    const uint32_t owner = cluster->layout.OwnerOf(place.partition);
    wire::Call call = wire::CallWriter(*cluster->endpoints[owner], wire::Reach::kFastest)
                          .Finish(request, request.most() * std::max(row_bytes, sizeof(int64_t)));
    EMBANK_RETURN_IF_ERROR(attempts.Call(wire::kScan, {&call, 1}));
    if (call.reply.ok()) return Answered{cluster, std::move(call)};
  }
}

}  // namespace

ScanPlace StartOfScan(const Router& router, const TableState& table) {
  return {router.generation(), table.epoch,
          std::vector<bool>(router.cluster()->layout.PartitionCount())};
}

absl::Status ScanSome(Router& router, const TableState& table, const ScanOptions& options,
                      ScanPlace& place, RowVisitor visit) {
  const auto& [form, most, at, dtype] = options;
  if (place.generation == 0) place = StartOfScan(router, table);
  if (place.generation != router.generation() || place.epoch != table.epoch)
    return absl::AbortedError("a checkpoint was restored during the scan; start it again");
  const size_t row_bytes = BytesOfEachRow(table, options);

  for (size_t count = 0; count == 0 && !place.ended;) {
    v1::ScanRequest request;
    request.set_generation(router.generation());
    request.set_table_id(table.entry.id);
    request.set_epoch(place.epoch);
    request.mutable_from()->set_partition(place.partition);
    request.mutable_from()->set_cursor(place.cursor);
    request.set_most(std::min({most, kPieceBytes / (row_bytes + sizeof(int64_t)), kPieceIds}));
    request.set_records(form != Scanned::kFloats && form != Scanned::kIds);
    request.set_without_values(form == Scanned::kIds);
    if (form == Scanned::kWeights) request.set_weights_as(wire::ToProto(dtype));
    request.set_cut(at.cut);
    request.set_since(at.since);
    request.set_removed(form == Scanned::kRemovedIds);
    EMBANK_ASSIGN_OR_RETURN(const Answered answered, Ask(router, place, row_bytes, request));
    const wire::Call& call = answered.call;

    v1::ScanReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(call, reply));
    count = arrays.ids.remaining() / sizeof(int64_t);
    const size_t bytes = form == Scanned::kIds && arrays.values.remaining() == 0 ? 0 : row_bytes;
    if (count > most || arrays.values.remaining() != count * bytes) {
      return absl::InternalError(absl::StrCat("shard ", call.endpoint->address(),
                                              " sent rows that do not match their IDs"));
    }
    if (count > 0) {
      visit(arrays.ids.Read<int64_t>(count), arrays.values.Rows(bytes > 0 ? count : 0, bytes));
    }
    MoveOn(request, reply, place);
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
