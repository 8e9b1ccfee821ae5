#include "client/files/records.h"

#include <algorithm>
#include <array>
#include <utility>

#include <absl/strings/str_cat.h>

#include "client/batch/shard_request.h"
#include "client/read/scan_call.h"
#include "client/routing/delivery.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

// Few enough bytes to stay in cache, and to keep each process's buffers small. With a growing
// table all these rows may be one shard's, and each shard on this host has a buffer of its own.
size_t RowsAtATime(const Router& router, const TableState& table) {
  const size_t buffers = table.entry.spec.grow ? router.cluster()->endpoints.size() : 1;
  const size_t bytes = std::min(size_t{4} << 20, (size_t{16} << 20) / buffers);
  return std::max<size_t>(bytes / (WholeRecordBytes(table.entry.spec) + 64), 1);
}

std::vector<int64_t> IdsOf(const io::RowBlock& block, size_t begin, size_t end) {
  std::vector<int64_t> ids(end - begin);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = block.Id(begin + i);
  return ids;
}

// A request for each open route that has some of `ids`.
std::vector<ShardRequest> SplitByRoute(std::span<const int64_t> ids, const TableState& table,
                                       const Routes& routes) {
  std::vector<Share> shares =
      ShareOut(ids, {}, 0, ids.size(), {routes.placement(), routes.count()});
  std::vector<ShardRequest> requests;
  for (size_t route = 0; routes.IsOpen(route); ++route) {
    const size_t bytes = shares[route].units.size() * WholeRecordBytes(table.entry.spec);
    if (bytes > 0)
      requests.push_back(
          {route, {{0, std::make_shared<Share>(std::move(shares[route])), ids}}, bytes});
  }
  return requests;
}

absl::Status ReadRange(Delivery& delivery, TableState& table, size_t begin, size_t end,
                       io::RowBlock& block) {
  const size_t record_bytes = WholeRecordBytes(table.entry.spec);
  const Routes routes = delivery.routes();
  const std::vector<int64_t> ids = IdsOf(block, begin, end);
  const std::vector<ShardRequest> requests = SplitByRoute(ids, table, routes);
  std::vector<wire::Call> calls;
  for (const ShardRequest& request : requests) {
    v1::LookupRequest header;
    header.set_generation(routes.generation());
    calls.push_back(MakeCall(routes, request, std::array{&table}, header));
  }
  EMBANK_RETURN_IF_ERROR(delivery.Call(wire::kReadRecords, calls));
  for (size_t i = 0; i < calls.size(); ++i) {
    if (!calls[i].reply.ok()) continue;
    v1::LookupReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(calls[i], reply));
    if (arrays.values.remaining() != requests[i].value_bytes) {
      return absl::InternalError(absl::StrCat("shard ", calls[i].endpoint->address(),
                                              " sent records that do not match their IDs"));
    }
    const std::vector<uint32_t>& units = requests[i].parts[0].share->units;
    const std::vector<const std::byte*> records = arrays.values.Rows(units.size(), record_bytes);
    for (size_t j = 0; j < records.size(); ++j)
      block.Put(begin + units[j], ids[units[j]], records[j]);
  }
  return absl::OkStatus();
}

absl::Status WriteRange(Delivery& delivery, TableState& table, size_t begin, size_t end,
                        const io::RowBlock& block, const v1::WriteRequest& header) {
  const size_t record_bytes = WholeRecordBytes(table.entry.spec);
  const Routes routes = delivery.routes();
  const std::vector<int64_t> ids = IdsOf(block, begin, end);
  std::vector<wire::Call> calls;
  for (const ShardRequest& request : SplitByRoute(ids, table, routes)) {
    const auto add_records = [&](wire::CallWriter& writer) {
      wire::ArrayWriter records =
          writer.message().AddArray(wire::Field::kValues, request.value_bytes);
      for (uint32_t unit : request.parts[0].share->units)
        block.Get(begin + unit, records.Reserve(record_bytes));
    };
    calls.push_back(MakeCall(routes, request, std::array{&table}, header, add_records));
  }
  return delivery.Call(wire::kWriteRecords, calls);
}

}  // namespace

absl::Status ReadBlock(Router& router, TableState& table, ScanPlace& place, io::RowBlock& block) {
  const TableSpec& spec = table.entry.spec;
  const size_t end =
      spec.grow ? block.capacity() : std::min<size_t>(block.capacity(), spec.rows - block.first_id);
  while (block.rows < end && !place.ended) {
    const size_t count = std::min(end - block.rows, RowsAtATime(router, table));
    if (spec.grow) {
      EMBANK_RETURN_IF_ERROR(ScanSome(router, table.entry, Scanned::kWholeRecords, count, place,
                                      [&](auto ids, auto records) {
                                        for (size_t i = 0; i < ids.size(); ++i)
                                          block.Put(block.rows++, ids[i], records[i]);
                                      }));
    } else {
      for (Delivery delivery(router); !delivery.done();)
        EMBANK_RETURN_IF_ERROR(ReadRange(delivery, table, block.rows, block.rows + count, block));
      block.rows += count;
    }
  }
  return absl::OkStatus();
}

absl::Status WriteBlock(Router& router, TableState& table, const io::RowBlock& block,
                        WriterPool::Lease& writer) {
  v1::WriteRequest header;
  header.set_generation(router.generation());
  const size_t count = RowsAtATime(router, table);
  for (size_t begin = 0; begin < block.rows; begin += count) {
    writer.BeginWrite(header);
    for (Delivery delivery(router); !delivery.done();)
      EMBANK_RETURN_IF_ERROR(
          WriteRange(delivery, table, begin, std::min(begin + count, block.rows), block, header));
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
