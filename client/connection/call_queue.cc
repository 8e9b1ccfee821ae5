#include "client/connection/call_queue.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>

#include "client/routing/maybe_applied.h"
#include "common/model/outcome.h"

namespace embank::internal {

std::shared_future<absl::Status> CallQueue::Add(std::function<absl::Status()> call) {
  MutexLock lock(mutex_);
  auto task = std::make_shared<std::packaged_task<absl::Status()>>(
      [this, number = added_ + 1, call = std::move(call)] { return Run(number, call); });
  std::shared_future<absl::Status> result = task->get_future();
  work_.Add([this, task] {
    (*task)();
    MutexLock ending(mutex_);
    ++ended_;
    one_ended_.NotifyAll();
  });
  ++added_;
  return result;
}

absl::Status CallQueue::Run(uint64_t number, const std::function<absl::Status()>& call) {
  MutexLock lock(mutex_);
  if (number <= doomed_through_) {
    return {failure_.code(),
            absl::StrCat("not sent, because an earlier call failed: ", CauseOf(failure_))};
  }
  lock.Unlock();
  absl::Status status = call();
  if (IsTransient(status) && policy_ == AfterATimeout::kFailTheRest) {
    MutexLock failing(mutex_);
    doomed_through_ = added_;
    failure_ = status;
  }
  return status;
}

void CallQueue::WaitUntilEmpty() {
  MutexLock lock(mutex_);
  while (ended_ != added_) one_ended_.Wait(mutex_);
}

absl::Status CallQueue::WaitForEarlier() {
  MutexLock lock(mutex_);
  const uint64_t last = added_;
  while (ended_ < last) {
    one_ended_.WaitUntil(mutex_, Clock::now() + InterruptScope::kInterval);
    if (ended_ >= last) break;
    lock.Unlock();
    if (InterruptScope::Interrupted())
      return absl::CancelledError("interrupted before it was sent");
    lock.Lock();
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
