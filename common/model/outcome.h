#pragma once

#include <cstdint>
#include <utility>

#include <absl/status/status.h>
#include <absl/time/time.h>

namespace embank {

// The longest that a control call works before it reports an Outcome.
inline constexpr absl::Duration kLongestControlWait = absl::Seconds(1);

// How far a long operation has come. Its caller asks again until it is done, and gives up only when
// `progress` stands still for a whole timeout.
struct Outcome {
  bool done = false;
  absl::Status status;  // When done, the result; until then, what holds it up, if anything.
  uint64_t progress = 0;
  int64_t moved = 0;  // In a rebalancing: the partitions that have moved, and that have yet to.
  int64_t unmoved = 0;

  static Outcome Done(absl::Status result = absl::OkStatus()) { return {true, std::move(result)}; }
  static Outcome Waiting(absl::Status obstacle, uint64_t progress = 0) {
    return {false, std::move(obstacle), progress};
  }
};

// Whether the same call may succeed if it is made again.
inline bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

}  // namespace embank
