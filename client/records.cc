#include "client/records.h"

#include <algorithm>
#include <array>
#include <utility>

#include <absl/strings/str_cat.h>

#include "client/scan_call.h"
#include "client/shard_request.h"
#include "common/spec.h"
#include "common/status_macros.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

// Few enough bytes to stay in cache, and to keep each process's buffers small. All of a growing
// table's round may be one shard's, and each shard on this host has a buffer of its own.
size_t RowsPerRound(const Cluster& cluster, const TableState& table) {
  const size_t buffers = table.entry.spec.grow ? cluster.endpoints.size() : 1;
  const size_t bytes = std::min(size_t{4} << 20, (size_t{16} << 20) / buffers);
  return std::max<size_t>(bytes / (WholeRecordBytes(table.entry.spec) + 64), 1);
}

// A request for each shard that holds some of the rows [begin, end) of `block`. Their `rows` are
// the block's.
std::vector<ShardRequest> Route(const io::RowBlock& block, size_t begin, size_t end,
                                const TableState& table, const Layout& layout) {
  const Partitioner partitioner = layout.partitioner();
  std::vector<ShardRequest> requests;
  requests.reserve(layout.members.size());
  for (size_t member = 0; member < layout.members.size(); ++member)
    requests.push_back({member, {{0, {}}}});
  for (size_t row = begin; row < end; ++row) {
    ShardRequest& request = requests[layout.owners[partitioner.Partition(block.Id(row))]];
    request.parts[0].share.ids.push_back(block.Id(row));
    request.parts[0].share.rows.push_back(static_cast<uint32_t>(row));
  }
  for (ShardRequest& request : requests)
    request.value_bytes = request.parts[0].share.ids.size() * WholeRecordBytes(table.entry.spec);
  std::erase_if(requests, [](const ShardRequest& request) { return request.value_bytes == 0; });
  return requests;
}

absl::Status ReadRange(const Cluster& cluster, TableState& table, size_t begin, size_t end,
                       io::RowBlock& block) {
  const size_t record_bytes = WholeRecordBytes(table.entry.spec);
  const std::vector<ShardRequest> requests = Route(block, begin, end, table, cluster.layout);
  std::vector<wire::Call> calls;
  for (const ShardRequest& request : requests) {
    v1::LookupRequest header;
    header.set_generation(cluster.layout.generation);
    calls.push_back(
        MakeCall(cluster, request, std::array{&table}, header, [](wire::MessageWriter&, bool) {}));
  }
  wire::CallAll(wire::kReadRecords, calls, {.timeout = cluster.timeout});
  EMBANK_RETURN_IF_ERROR(wire::WorstError(calls));
  for (size_t i = 0; i < calls.size(); ++i) {
    v1::LookupReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(calls[i], reply));
    if (arrays.values.remaining() != requests[i].value_bytes) {
      return absl::InternalError(absl::StrCat("shard ", calls[i].endpoint->address(),
                                              " sent records that do not match their IDs"));
    }
    const Share& share = requests[i].parts[0].share;
    const std::vector<const std::byte*> records =
        arrays.values.Rows(share.ids.size(), record_bytes);
    for (size_t j = 0; j < records.size(); ++j) block.Put(share.rows[j], share.ids[j], records[j]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadBlock(const Cluster& cluster, TableState& table, ScanPlace& place,
                       io::RowBlock& block) {
  const TableSpec& spec = table.entry.spec;
  const size_t end =
      spec.grow ? block.capacity() : std::min<size_t>(block.capacity(), spec.rows - block.first_id);
  while (block.rows < end && place.shard < cluster.endpoints.size()) {
    const size_t count = std::min(end - block.rows, RowsPerRound(cluster, table));
    if (spec.grow) {
      EMBANK_RETURN_IF_ERROR(ScanSome(cluster, table.entry, Scanned::kWholeRecords, count, place,
                                      [&](auto ids, auto records) {
                                        for (size_t i = 0; i < ids.size(); ++i)
                                          block.Put(block.rows++, ids[i], records[i]);
                                      }));
    } else {
      EMBANK_RETURN_IF_ERROR(ReadRange(cluster, table, block.rows, block.rows + count, block));
      block.rows += count;
    }
  }
  return absl::OkStatus();
}

absl::Status WriteBlock(const Cluster& cluster, TableState& table, const io::RowBlock& block,
                        WriterPool::Lease& writer) {
  const size_t record_bytes = WholeRecordBytes(table.entry.spec);
  for (size_t begin = 0; begin < block.rows; begin += RowsPerRound(cluster, table)) {
    const uint64_t sequence = writer.NextSequence();
    std::vector<wire::Call> calls;
    for (const ShardRequest& request :
         Route(block, begin, std::min(begin + RowsPerRound(cluster, table), block.rows), table,
               cluster.layout)) {
      v1::WriteRequest header;
      header.set_generation(cluster.layout.generation);
      header.set_writer(writer.id());
      header.set_sequence(sequence);
      calls.push_back(MakeCall(cluster, request, std::array{&table}, header,
                               [&](wire::MessageWriter& message, bool /*is_local*/) {
                                 wire::ArrayWriter records =
                                     message.AddArray(wire::Field::kValues, request.value_bytes);
                                 for (uint32_t row : request.parts[0].share.rows)
                                   block.Get(row, records.Reserve(record_bytes));
                               }));
    }
    wire::CallAll(wire::kWriteRecords, calls, {.timeout = cluster.timeout});
    EMBANK_RETURN_IF_ERROR(wire::WorstError(calls));
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
