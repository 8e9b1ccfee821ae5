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
    const std::vector<Piece> pieces = CutIntoPieces(batch_.plans());
    // Filling a piece is what checks its sums. All are checked before any is sent, and the later
    // ones are filled twice rather than held in memory.
    for (size_t i = 1; i < pieces.size(); ++i)
      EMBANK_RETURN_IF_ERROR(batch_.Fill(pieces[i], Routes(cluster), empty_parts_).status());

    WriterPool::Lease writer(writers);
    v1::WriteRequest header;
    header.set_generation(router_.generation());
    header.set_writer(writer.id());
    for (const Piece& piece : pieces) {
      header.set_sequence(writer.NextSequence());
      for (Delivery delivery(router_); !delivery.done();)
        EMBANK_RETURN_IF_ERROR(Send(piece, header, delivery));
    }
    return absl::OkStatus();
  }

  bool maybe_applied() const { return unrefused_calls_ > 0; }

  // For an update that no shard applied. A number that another update has built on stays used.
  void GiveBackSteps() {
    for (size_t i = 0; is_update_ && i < steps_.size(); ++i) {
      batch_.tables()[i]->step.compare_exchange_strong(steps_[i], steps_[i] - 1);
    }
  }

 private:
  absl::Status Send(const Piece& piece, v1::WriteRequest header, Delivery& delivery) {
    const Routes routes = delivery.routes();
    EMBANK_ASSIGN_OR_RETURN(std::vector<WriteBatch::Draft> drafts,
                            batch_.Fill(piece, routes, empty_parts_));
    for (TableState* table : batch_.tables().subspan(steps_.size()))  // Only the first time.
      steps_.push_back(is_update_ ? ++table->step : table->step.load());

    std::vector<wire::Call> calls;
    for (WriteBatch::Draft& draft : drafts) {
      header.clear_partitions();
      if (std::any_of(draft.parts.begin(), draft.parts.end(),
                      [](const v1::Part& part) { return part.id_count() == 0; }))
        header.add_partitions(0);
      calls.push_back(batch_.Finish(draft, header, steps_));
    }
    unrefused_calls_ += calls.size();
    const absl::Status status = delivery.Call(is_update_ ? wire::kUpdate : wire::kAssign, calls);
    for (const wire::Call& call : calls) unrefused_calls_ -= call.refused ? 1 : 0;
    batch_.NoteSteps(drafts, calls);
    return AboutTables(all_, status);
  }

  Router& router_;
  const std::span<const WriteArguments> all_;
  const bool is_update_;
  const bool may_pool_;
  const EmptyParts empty_parts_;
  WriteBatch batch_;
  std::vector<int64_t> steps_;  // For each table.
  size_t unrefused_calls_ = 0;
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
