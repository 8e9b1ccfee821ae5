#include <cstdio>
#include <utility>

#include <embank/pending.h>

#include "client/connection/call_queue.h"
#include "client/routing/fork_guard.h"
#include "common/base/status_macros.h"
#include "common/threads/deadline.h"

namespace embank {

Pending::Pending() = default;
Pending::Pending(std::unique_ptr<internal::PendingState> state) : state_(std::move(state)) {}
Pending::Pending(Pending&& other) noexcept = default;

Pending& Pending::operator=(Pending&& other) noexcept {
  const Pending old(std::exchange(state_, std::move(other.state_)));
  return *this;
}

Pending::~Pending() {
  if (!state_ || state_->seen || !internal::CheckNotForked().ok()) return;
  const absl::Status status = Wait();
  if (status.ok()) return;
  std::fprintf(stderr, "embank: a background call failed and nobody waited for it: %s\n",
               status.ToString().c_str());
}

absl::Status Pending::Wait() {
  if (!state_) return absl::OkStatus();
  EMBANK_RETURN_IF_ERROR(internal::CheckNotForked());
  state_->seen = true;
  return state_->result.get();
}

bool Pending::WaitFor(absl::Duration timeout) const {
  return !state_ || !internal::CheckNotForked().ok() ||
         state_->result.wait_until(After(timeout)) == std::future_status::ready;
}

}  // namespace embank
