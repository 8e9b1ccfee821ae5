// The calls that have the shards go through all of a table's stored rows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "client/batch/table_state.h"
#include "client/routing/delivery.h"
#include "common/base/status_macros.h"

namespace embank::internal {

// A call keeps a shard busy for a fraction of a second, so that it is not taken for lost, and moves
// and saves need not wait long. This is its work, in products of a weight and a query.
inline constexpr double kWorkOfACall = 0x1p33;

// The work of one query on one of the table's partitions.
inline double WorkOfAPartition(const Router& router, const TableState& table) {
  return static_cast<double>(table.stored_rows) * static_cast<double>(table.dim()) /
         router.cluster()->layout.PartitionCount();
}

// Has each partition answered once, a few at a time. `cost` is the work as a number of queries.
// add_arrays(writer) may add to each message, and `accept` gets each call that has succeeded.
template <typename Request>
absl::Status SweepTable(Router& router, const TableState& table, const char* method,
                        Request request, double cost, size_t reply_bytes,
                        absl::FunctionRef<void(wire::MessageWriter&)> add_arrays,
                        absl::FunctionRef<absl::Status(const wire::Call&)> accept) {
  request.set_generation(router.generation());
  request.set_table_id(table.entry.id);
  request.set_epoch(table.epoch);
  const std::shared_ptr<const Cluster> cluster = router.cluster();
  const uint32_t partitions = cluster->layout.PartitionCount();
  const auto most = static_cast<size_t>(std::clamp<double>(
      kWorkOfACall / (cost * WorkOfAPartition(router, table) + 1), 1, partitions));
  std::vector<std::vector<uint32_t>> rounds;  // Each has up to `most` partitions of every shard.
  std::vector<size_t> dealt(cluster->endpoints.size());
  for (uint32_t partition = 0; partition < partitions; ++partition) {
    const size_t round = dealt[cluster->layout.OwnerOf(partition)]++ / most;
    rounds.resize(std::max(rounds.size(), round + 1));
    rounds[round].push_back(partition);
  }
  for (const std::vector<uint32_t>& round : rounds) {
    for (Delivery delivery(router, round); !delivery.done();) {
      const Routes routes = delivery.routes();
      std::vector<wire::Call> calls = CallForEachRoute(routes, request, add_arrays);
      for (wire::Call& call : calls) call.reply_bytes = reply_bytes;
      EMBANK_RETURN_IF_ERROR(delivery.Call(method, calls));
      for (const wire::Call& call : calls) {
        if (call.reply.ok()) EMBANK_RETURN_IF_ERROR(accept(call));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
