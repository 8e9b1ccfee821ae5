#pragma once

#include <memory>

#include <absl/status/status.h>
#include <absl/time/time.h>

namespace embank {

namespace internal {
struct PendingState;
}

// A call that is running in the background. The arrays given to it are not copied: keep them alive,
// and leave them alone, until it has ended.
//
// Background writes of one client run one after another, in the order they were started, so they
// give the same bits as the plain calls. Background lookups run beside them and beside each other.
// If a write fails because a shard does not answer, those queued behind it fail without being sent;
// the same goes for lookups.
class [[nodiscard]] Pending {
 public:
  Pending();  // One that has already succeeded.
  explicit Pending(std::unique_ptr<internal::PendingState> state);
  Pending(Pending&& other) noexcept;
  Pending& operator=(Pending&& other) noexcept;  // Ends the old call as the destructor does.

  // Waits for the call. If that failed and Wait() was never called, says so on stderr.
  ~Pending();

  // The call's result. It may be asked for again.
  absl::Status Wait();

  // Whether the call has ended, after waiting at most `timeout` for that.
  bool WaitFor(absl::Duration timeout) const;

 private:
  std::unique_ptr<internal::PendingState> state_;
};

}  // namespace embank
