#pragma once

#include <chrono>
#include <functional>

namespace embank {

// Lets a thread break off its own calls, on Ctrl-C for example.
//
// While it lives, a call on this thread asks `should_stop` about ten times a second, on this
// thread. After the first yes, calls that need a shard fail with CANCELLED; for a write, see
// MaybeApplied. Background calls and Pending::Wait are not affected. Of nested scopes, the
// innermost counts.
class InterruptScope {
 public:
  static constexpr std::chrono::milliseconds kInterval{100};

  explicit InterruptScope(std::function<bool()> should_stop);
  ~InterruptScope();

  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

  // Whether this thread has a scope that says to stop. Cheap enough for any loop.
  static bool Interrupted();

 private:
  std::function<bool()> should_stop_;
  InterruptScope* outer_;
  std::chrono::steady_clock::time_point asked_at_;
  bool stopped_ = false;
};

}  // namespace embank
