#include "client/connection/call_queue.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>

#include "client/routing/maybe_applied.h"
#include "common/model/outcome.h"

namespace embank::internal {

std::shared_future<absl::Status> CallQueue::Add(std::function<absl::Status()> call) {
  std::lock_guard lock(mutex_);
  auto task = std::make_shared<std::packaged_task<absl::Status()>>(
      [this, number = added_ + 1, call = std::move(call)] { return Run(number, call); });
  std::shared_future<absl::Status> result = task->get_future();
  work_.Add([this, task] {
    (*task)();
    std::lock_guard ending(mutex_);
    ++ended_;
    one_ended_.notify_all();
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
  one_ended_.wait(lock, [this] { return ended_ == added_; });
}

absl::Status CallQueue::WaitForEarlier() {
  std::unique_lock lock(mutex_);
  const uint64_t last = added_;
  while (!one_ended_.wait_for(lock, InterruptScope::kInterval, [&] { return ended_ >= last; })) {
    lock.unlock();
    if (InterruptScope::Interrupted())
      return absl::CancelledError("interrupted before it was sent");
    lock.lock();
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
