#include "client/write/removal.h"

#include <algorithm>
#include <array>
#include <utility>

#include <absl/functional/function_ref.h>

#include "client/batch/arguments.h"
#include "client/batch/shard_request.h"
#include "client/routing/delivery.h"
#include "client/routing/maybe_applied.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/transport/call.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

constexpr uint32_t kMostEvictionSweeps = 256;

// Adds up the calls that remove rows.
class Removal {
 public:
  absl::Status Send(const char* method, std::vector<wire::Call> calls, Delivery& delivery) {
    unrefused_calls_ += calls.size();
    const absl::Status status = delivery.Call(method, calls);
    for (const wire::Call& call : calls) unrefused_calls_ -= call.refused ? 1 : 0;
    EMBANK_RETURN_IF_ERROR(status);
    for (const wire::Call& call : calls) {
      if (!call.reply.ok()) continue;
      v1::RemoveReply reply;
      EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
      removed_ += reply.removed();
    }
    return absl::OkStatus();
  }

  // The result of the calls that `send_all` sends.
  absl::StatusOr<int64_t> Run(const TableState& table,
                              absl::FunctionRef<absl::Status()> send_all) const {
    EMBANK_RETURN_IF_ERROR(CheckGrows(table.entry.spec));
    const absl::Status status =
        AboutTable(table.entry.spec.name, CatchExhaustion("the client", send_all));
    if (status.ok()) return removed_;
    return unrefused_calls_ > 0 ? MarkMaybeApplied(status, "some rows may have been removed")
                                : status;
  }

 private:
  int64_t removed_ = 0;
  size_t unrefused_calls_ = 0;
};

}  // namespace

absl::StatusOr<int64_t> DeleteRows(Router& router, TableState& table, std::span<const int64_t> ids,
                                   WriterPool& writers) {
  Removal removal;
  return removal.Run(table, [&] {
    EMBANK_RETURN_IF_ERROR(CheckBatchIds(ids, table));
    const BatchPlan plan({ids, table.row_bytes()}, Destinations::Of(router.cluster()->layout),
                         false, {std::nullopt, table.default_plan});
    const std::array plans = {&plan};
    WriterPool::Lease writer(writers);
    v1::WriteRequest header;
    header.set_generation(router.generation());
    for (const Wave& wave : CutIntoWaves(plans, router.cluster()->endpoints.size())) {
      writer.BeginWrite(header);
      for (Delivery delivery(router); !delivery.done();) {
        const Routes routes = delivery.routes();
        std::vector<wire::Call> calls;
        for (const ShardRequest& request : RouteWave(wave, plans, routes, EmptyParts::kNone))
          calls.push_back(MakeCall(routes, request, std::array{&table}, header));
        EMBANK_RETURN_IF_ERROR(removal.Send(wire::kDelete, std::move(calls), delivery));
      }
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<int64_t> EvictRows(Router& router, const TableState& table, int64_t idle_steps,
                                  WriterPool& writers) {
  Removal removal;
  return removal.Run(table, [&] {
    EMBANK_RETURN_IF_ERROR(ValidateIdleSteps(idle_steps));
    WriterPool::Lease writer(writers);
    v1::EvictRequest request;
    request.set_generation(router.generation());
    request.set_table_id(table.entry.id);
    request.set_epoch(table.epoch);
    request.set_mirror(table.mirror);
    request.set_step(table.step);
    request.set_idle_steps(idle_steps);
    // A large table is swept a few partitions at a time, to keep each call well within a timeout.
    const uint32_t partitions = router.cluster()->layout.PartitionCount();
    const auto sweeps =
        static_cast<uint32_t>(std::clamp<int64_t>(table.stored_rows >> 20, 1, kMostEvictionSweeps));
    const uint32_t width = (partitions + sweeps - 1) / sweeps;
    for (const bool pack : {false, true}) {
      request.set_pack(pack);
      for (uint32_t begin = 0; begin < partitions; begin += width) {
        writer.BeginWrite(request);
        for (Delivery delivery(router, begin, std::min(begin + width, partitions));
             !delivery.done();) {
          const Routes routes = delivery.routes();
          EMBANK_RETURN_IF_ERROR(
              removal.Send(wire::kEvict, CallForEachRoute(routes, request), delivery));
        }
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace embank::internal
