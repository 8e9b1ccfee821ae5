// The two ways in which CallAll reaches a shard. Each works on the calls with the indices `which`.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "common/threads/deadline.h"
#include "common/transport/call.h"

namespace embank::wire {

// One use of CallAll.
struct Round {
  const char* method;
  std::span<Call> calls;
  const CallOptions& options;
  Deadline deadline;

  // Each ends a call: with what the shard said, or without an answer.
  void Answer(size_t index, absl::StatusOr<Message> reply);
  void GiveUp(size_t index, const std::string& connection_failure = "") const;

  // Asks options.is_outdated, unless that was done a moment ago.
  void Doubt();
  bool IsCalledOff() const { return Clock::now() >= call_off_at; }
  bool IsOver() const;

  Deadline call_off_at = Deadline::max();
  Deadline next_doubt = {};
};

// Returns when all have ended. While it waits it asks `is_futile`, and gives up if that says so.
void CallOverGrpc(Round& round, std::span<const size_t> which, absl::FunctionRef<bool()> is_futile);

// Waits `until` then for calls that have been sent on their channels, and leaves the unanswered in
// `which`. Adds those that must be made again to `again`.
void AwaitChannels(Round& round, Deadline until, std::vector<size_t>& which,
                   std::vector<size_t>& again);

}  // namespace embank::wire
