#pragma once

#include <algorithm>
#include <any>
#include <string>
#include <utility>
#include <vector>

#include "common/threads/deadline.h"
#include "embank/interrupt.h"
#include "embank/pending.h"
#include "python/native/waiting.h"

namespace embank::python {

// A Pending with the arrays that it uses.
class BackgroundCall {
 public:
  BackgroundCall(Pending pending, std::any arguments, std::vector<std::string> written = {})
      : arguments_(std::move(arguments)),
        written_(std::move(written)),
        pending_(std::move(pending)) {}
  BackgroundCall(BackgroundCall&&) = default;

  // Reporting a failure is left to the Python side.
  ~BackgroundCall() {
    if (!pending_.WaitFor(absl::ZeroDuration())) {
      WithoutGil([&] { pending_.WaitFor(absl::InfiniteDuration()); });
    }
    pending_.Wait().IgnoreError();
  }

  // For one that was made with an empty Pending. It needs no GIL.
  void Start(Pending pending) { pending_ = std::move(pending); }

  // The names of the tables that it writes to.
  const std::vector<std::string>& written() const { return written_; }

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
  std::vector<std::string> written_;
  Pending pending_;
};

// Starts an update by a Client or a Group. `arguments` keeps the items' arrays alive.
template <typename Sender, typename Items>
BackgroundCall StartUpdate(const Sender& sender, const Items& items, std::any arguments) {
  std::vector<std::string> written;
  written.reserve(items.size());
  for (const auto& item : items) written.push_back(item.table.name());
  return BackgroundCall(sender.UpdateManyAsync(items), std::move(arguments), std::move(written));
}

}  // namespace embank::python
