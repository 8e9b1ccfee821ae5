#include "client/write/write.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "client/routing/delivery.h"
#include "client/routing/maybe_applied.h"
#include "client/write/write_batch.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

class WriteCall {
 public:
  WriteCall(Router& router, std::span<const WriteArguments> all, Merge merge,
            const DataOptions& options)
      : router_(router),
        all_(all),
        is_update_(merge == Merge::kSum),
        // Rounded before they are summed, a bag's gradients would give other bits.
        may_pool_(options.value_type == wire::ValueType::kFloat32 || options.pool_on_shards),
        // An empty update is still a step, and one shard must remember it.
        empty_parts_(is_update_ ? EmptyParts::kOneIfNoneHasAny : EmptyParts::kNone),
        batch_(merge, is_update_ ? options.value_type : wire::ValueType::kFloat32) {}

  absl::Status Run(WriterPool& writers) {
    const std::shared_ptr<const Cluster> cluster = router_.cluster();
    EMBANK_RETURN_IF_ERROR(batch_.Prepare(all_, cluster->layout, may_pool_));
    const std::vector<Wave> waves = CutIntoWaves(batch_.plans(), cluster->endpoints.size());
    if (waves.size() > 1 || (waves.size() == 1 && waves[0].size() > 1))
      EMBANK_RETURN_IF_ERROR(batch_.CheckSums());

    WriterPool::Lease writer(writers);
    v1::WriteRequest header;
    header.set_generation(router_.generation());
    const auto finish = [&](WriteBatch::Draft& draft, const Routes& /*routes*/) {
      return Finish(draft, header);
    };
    for (const Wave& wave : waves) {
      writer.BeginWrite(header);
      for (Delivery delivery(router_); !delivery.done();) {
        EMBANK_RETURN_IF_ERROR(batch_.Send(
            wave, delivery, {is_update_ ? wire::kUpdate : wire::kAssign, empty_parts_, finish}));
      }
    }
    return absl::OkStatus();
  }

  bool maybe_applied() const { return batch_.maybe_applied(); }

  // For an update that no shard applied. A number that another update has built on stays used.
  void GiveBackSteps() {
    for (size_t i = 0; is_update_ && i < steps_.size(); ++i) {
      batch_.tables()[i]->step.compare_exchange_strong(steps_[i], steps_[i] - 1);
    }
  }

 private:
  wire::Call Finish(WriteBatch::Draft& draft, v1::WriteRequest header) {
    for (TableState* table : batch_.tables().subspan(steps_.size()))  // Only the first time.
      steps_.push_back(is_update_ ? ++table->step : table->step.load());
    if (std::ranges::any_of(draft.parts, [](const v1::Part& part) { return part.id_count() == 0; }))
      header.add_partitions(0);
    return batch_.Finish(draft, std::move(header), steps_);
  }

  Router& router_;
  const std::span<const WriteArguments> all_;
  const bool is_update_;
  const bool may_pool_;
  const EmptyParts empty_parts_;
  WriteBatch batch_;
  std::vector<int64_t> steps_;  // For each table.
};

}  // namespace

absl::Status RunWrites(Router& router, std::span<const WriteArguments> writes, Merge merge,
                       const DataOptions& options, WriterPool& writers) {
  WriteCall call(router, writes, merge, options);
  absl::Status status = CatchExhaustion("the client", [&] { return call.Run(writers); });
  if (status.ok()) return status;
  if (call.maybe_applied())
    return MarkMaybeApplied(status, "the write may have reached some shards");
  call.GiveBackSteps();
  return status;
}

}  // namespace embank::internal
