#include "server/writes/committer.h"

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/threads/parallel.h"

namespace embank {
namespace {

absl::StatusOr<std::vector<Effect>> ApplyIfApproved(const Write& write,
                                                    const absl::Status& approval) {
  EMBANK_RETURN_IF_ERROR(approval);
  std::vector<Effect> effects;
  EMBANK_RETURN_IF_ERROR(CatchExhaustion("it", [&] {
    effects.resize(write.changes.size());
    return ParallelTry(effects.size(), write.row_bytes, [&](size_t i) {
      effects[i].removed = write.changes[i]->Apply();
      return absl::OkStatus();
    });
  }));
  for (size_t i = 0; i < effects.size(); ++i) effects[i].step = write.changes[i]->table().step();
  return effects;
}

void FinishWrite(Write& write, const absl::Status& approval, const Write::Done& done) {
  const absl::StatusOr<std::vector<Effect>> effects = ApplyIfApproved(write, approval);
  write.changes.clear();
  write.request.reset();
  write.pass.reset();
  done(effects);
}

struct HeldWrite {
  Write write;
  Write::Done done;
};

}  // namespace

void Committer::Commit(Write write, Write::Done done) {
  if (!approver_) return FinishWrite(write, absl::OkStatus(), done);

  std::shared_ptr<HeldWrite> held;
  std::function<void(const absl::Status&)> proceed;
  const absl::Status allocated = CatchExhaustion("it", [&] {
    held = std::make_shared<HeldWrite>();
    proceed = [held](const absl::Status& approval) {
      FinishWrite(held->write, approval, held->done);
    };
    return absl::OkStatus();
  });
  if (!allocated.ok()) return FinishWrite(write, allocated, done);
  *held = {std::move(write), std::move(done)};
  approver_(held->write, std::move(proceed));
}

}  // namespace embank
