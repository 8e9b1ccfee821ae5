#pragma once

#include <algorithm>
#include <any>
#include <utility>

#include "common/threads/deadline.h"
#include "embank/interrupt.h"
#include "embank/pending.h"
#include "python/native/waiting.h"

namespace embank::python {

// A Pending with the arrays that it uses.
class BackgroundCall {
 public:
  BackgroundCall(Pending pending, std::any arguments)
      : arguments_(std::move(arguments)), pending_(std::move(pending)) {}
  BackgroundCall(BackgroundCall&&) = default;

  // Reporting a failure is left to the Python side.
  ~BackgroundCall() {
    if (!pending_.WaitFor(absl::ZeroDuration())) {
      WithoutGil([&] { pending_.WaitFor(absl::InfiniteDuration()); });
    }
    pending_.Wait().IgnoreError();
  }

  bool WaitFor(double seconds) const {
    bool ended = pending_.WaitFor(absl::ZeroDuration());
    if (ended || seconds <= 0) return ended;
    const Deadline deadline = After(absl::Seconds(seconds));
    Call([&] {
      while (!ended && Clock::now() < deadline && !InterruptScope::Interrupted()) {
        ended = pending_.WaitFor(
            std::min(Until(deadline), absl::FromChrono(InterruptScope::kInterval)));
      }
      return absl::OkStatus();
    });
    return ended;
  }

  // For a call that has ended.
  void RaiseFailure() {
    absl::Status status = pending_.Wait();
    if (!status.ok()) Call([&] { return status; });
  }

 private:
  std::any arguments_;
  Pending pending_;
};

}  // namespace embank::python
