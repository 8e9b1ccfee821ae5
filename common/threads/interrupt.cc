#include <utility>

#include <absl/cleanup/cleanup.h>
#include <embank/interrupt.h>

#include "common/threads/deadline.h"

namespace embank {
namespace {
thread_local InterruptScope* innermost = nullptr;
}

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      outer_(std::exchange(innermost, this)),
      asked_at_(Clock::now()) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

bool InterruptScope::Interrupted() {
  InterruptScope* const scope = innermost;
  if (scope == nullptr) return false;
  if (!scope->stopped_ && Clock::now() - scope->asked_at_ >= kInterval) {
    scope->asked_at_ = Deadline::max();  // Calls that it makes itself do not ask it again.
    const absl::Cleanup asked = [scope] { scope->asked_at_ = Clock::now(); };
    scope->stopped_ = scope->should_stop_();
  }
  return scope->stopped_;
}

}  // namespace embank
