// The two ways in which CallAll reaches a shard. Each works on the calls with the indices `which`.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "common/deadline.h"
#include "common/wire/call.h"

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
  bool IsOver() const;

  bool called_off = false;
  Deadline next_doubt = {};
};

// Returns when all have ended.
void CallOverGrpc(Round& round, std::span<const size_t> which);

// Waits for calls that have been sent on their channels. Returns those that must be made again.
std::vector<size_t> AwaitChannels(Round& round, std::vector<size_t> which);

}  // namespace embank::wire
