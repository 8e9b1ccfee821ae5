#include "client/call_queue.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "client/maybe_applied.h"
#include "common/outcome.h"

namespace embank::internal {

std::shared_future<absl::Status> CallQueue::Add(std::function<absl::Status()> call) {
  std::lock_guard lock(mutex_);
  auto task = std::make_shared<std::packaged_task<absl::Status()>>(
      [this, number = added_ + 1, call = std::move(call)] { return Run(number, call); });
  std::shared_future<absl::Status> result = task->get_future();
  work_.Add([this, task] {
    (*task)();
    std::lock_guard ending(mutex_);
    if (++ended_ == added_) emptied_.notify_all();
  });
  ++added_;
  return result;
}

absl::Status CallQueue::Run(uint64_t number, const std::function<absl::Status()>& call) {
  std::unique_lock lock(mutex_);
  if (number <= doomed_through_) {
    return {failure_.code(),
            absl::StrCat("not sent, because an earlier call failed: ", CauseOf(failure_))};
  }
  lock.unlock();
  absl::Status status = call();
  if (IsTransient(status)) {
    lock.lock();
    doomed_through_ = added_;
    failure_ = status;
  }
  return status;
}

void CallQueue::WaitUntilEmpty() {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return ended_ == added_; });
}

}  // namespace embank::internal
