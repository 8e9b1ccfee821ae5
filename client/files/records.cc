#include "client/files/records.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include <absl/strings/str_cat.h>

#include "client/batch/shard_request.h"
#include "client/read/reply_rows.h"
#include "client/routing/delivery.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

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

// Gives `put` what `method` sends for each ID, with its index.
absl::Status ReadEach(Router& router, TableState& table, const char* method, uint64_t cut,
                      std::span<const int64_t> ids,
                      absl::FunctionRef<void(size_t, const std::byte*)> put) {
  const bool as_stored = std::string_view(method) == wire::kLookup;
  const size_t bytes = (as_stored ? WeightBytes : WholeRecordBytes)(table.entry.spec);
  for (Delivery delivery(router); !delivery.done();) {
    const Routes routes = delivery.routes();
    const std::vector<ShardRequest> requests = SplitByRoute(ids, table, routes);
    std::vector<wire::Call> calls;
    for (const ShardRequest& request : requests) {
      v1::LookupRequest header;
      header.set_generation(routes.generation());
      header.set_cut(cut);
      wire::CallWriter writer = routes.StartCall(request.route);
      EncodeParts(request, std::array{&table}, *header.mutable_parts(), writer.message());
      header.mutable_parts(0)->set_as_stored(as_stored);
      calls.push_back(std::move(writer).Finish(header, request.value_bytes));
    }
    EMBANK_RETURN_IF_ERROR(delivery.Call(method, calls));
    for (size_t i = 0; i < calls.size(); ++i) {
      if (!calls[i].reply.ok()) continue;
      v1::LookupReply reply;
      EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(calls[i], reply));
      const std::vector<uint32_t>& units = requests[i].parts[0].share->units;
      EMBANK_RETURN_IF_ERROR(CheckReplyBytes(calls[i], arrays.values, units.size() * bytes));
      const std::vector<const std::byte*> rows = arrays.values.Rows(units.size(), bytes);
      for (size_t j = 0; j < rows.size(); ++j) put(units[j], rows[j]);
    }
  }
  return absl::OkStatus();
}

Delivery DeliverTo(Router& router, std::span<const uint32_t> partitions) {
  return partitions.empty() ? Delivery(router) : Delivery(router, partitions);
}

}  // namespace

// Few enough bytes to stay in cache, and to keep each process's buffers small: each shard on this
// host has a buffer of its own.
size_t RecordsAtATime(const Router& router, const TableState& table, bool from_one_shard) {
  const size_t buffers = from_one_shard ? router.cluster()->endpoints.size() : 1;
  const size_t bytes = std::min(size_t{4} << 20, (size_t{16} << 20) / buffers);
  return std::max<size_t>(bytes / (WholeRecordBytes(table.entry.spec) + 64), 1);
}

absl::Status ReadDenseBlock(Router& router, TableState& table, uint64_t cut, size_t rows,
                            io::RowBlock& block) {
  while (block.rows < rows) {
    const size_t end = std::min(rows, block.rows + RecordsAtATime(router, table, false));
    const std::vector<int64_t> ids = IdsOf(block, block.rows, end);
    const auto put = [&](size_t i, const std::byte* record) {
      block.Put(block.rows + i, ids[i], record);
    };
    EMBANK_RETURN_IF_ERROR(ReadEach(router, table, wire::kReadRecords, cut, ids, put));
    block.rows = end;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::byte>> ReadAsStored(Router& router, TableState& table,
                                                    std::span<const int64_t> ids) {
  const size_t bytes = WeightBytes(table.entry.spec);
  std::vector<std::byte> rows(ids.size() * bytes);
  const auto put = [&](size_t i, const std::byte* row) { memcpy(&rows[i * bytes], row, bytes); };
  EMBANK_RETURN_IF_ERROR(ReadEach(router, table, wire::kLookup, 0, ids, put));
  return rows;
}

absl::Status RecordWriter::Write(const io::RowBlock& block) {
  const auto get_record = [&](size_t row, std::byte* record) { block.Get(row, record); };
  const GetRecord get = get_record;
  const size_t count = RecordsAtATime(router_, table_, block.has_ids());
  for (size_t begin = 0; begin < block.rows; begin += count)
    EMBANK_RETURN_IF_ERROR(
        Send(IdsOf(block, begin, std::min(begin + count, block.rows)), begin, &get));
  return absl::OkStatus();
}

absl::Status RecordWriter::Write(std::span<const int64_t> ids, InRows records) {
  const size_t bytes = WholeRecordBytes(table_.entry.spec);
  const auto get_record = [&](size_t row, std::byte* out) { memcpy(out, records[row], bytes); };
  const GetRecord get = get_record;
  const size_t count = RecordsAtATime(router_, table_, true);
  for (size_t begin = 0; begin < ids.size(); begin += count)
    EMBANK_RETURN_IF_ERROR(
        Send(ids.subspan(begin, std::min(count, ids.size() - begin)), begin, &get));
  return absl::OkStatus();
}

absl::Status RecordWriter::Initialize(int64_t begin, int64_t end) {
  const auto count = static_cast<int64_t>(RecordsAtATime(router_, table_, false));
  for (; begin < end; begin += count) {
    std::vector<int64_t> ids(std::min(count, end - begin));
    std::iota(ids.begin(), ids.end(), begin);
    EMBANK_RETURN_IF_ERROR(Send(ids, 0, nullptr));
  }
  return absl::OkStatus();
}

absl::Status RecordWriter::Send(std::span<const int64_t> ids, size_t first_row,
                                const GetRecord* get) {
  const size_t record_bytes = WholeRecordBytes(table_.entry.spec);
  v1::WriteRequest header;
  header.set_generation(router_.generation());
  header.set_initial(get == nullptr);
  writer_.BeginWrite(header);
  for (Delivery delivery = DeliverTo(router_, partitions_); !delivery.done();) {
    const Routes routes = delivery.routes();
    std::vector<wire::Call> calls;
    for (const ShardRequest& request : SplitByRoute(ids, table_, routes)) {
      const auto add_records = [&](wire::CallWriter& writer) {
        if (get == nullptr) return;
        wire::ArrayWriter records =
            writer.message().AddArray(wire::Field::kValues, request.value_bytes);
        for (uint32_t unit : request.parts[0].share->units)
          (*get)(first_row + unit, records.Reserve(record_bytes));
      };
      calls.push_back(MakeCall(routes, request, std::array{&table_}, header, add_records));
    }
    EMBANK_RETURN_IF_ERROR(delivery.Call(wire::kWriteRecords, calls));
  }
  return absl::OkStatus();
}

absl::Status MakeRoom(Router& router, const TableEntry& table, std::span<const int64_t> rows,
                      std::span<const uint32_t> partitions, bool tight) {
  v1::RoomRequest request;
  request.set_generation(router.generation());
  request.set_table_id(table.id);
  request.set_epoch(table.EpochOfCalls());
  request.mutable_rows()->Add(rows.begin(), rows.end());
  request.set_tight(tight);
  for (Delivery delivery = DeliverTo(router, partitions); !delivery.done();) {
    const Routes routes = delivery.routes();
    std::vector<wire::Call> calls = CallForEachRoute(routes, request);
    EMBANK_RETURN_IF_ERROR(delivery.Call(wire::kMakeRoom, calls));
  }
  return absl::OkStatus();
}

std::string LeavesOutRows(const std::string& table, int64_t rows) {
  return absl::StrCat("table ", Quote(table), " leaves out its ", rows,
                      " oldest rows, which exceed their partitions' shares of max_rows");
}

}  // namespace embank::internal
