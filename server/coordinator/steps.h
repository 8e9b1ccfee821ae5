// A control operation is a series of steps, each of which may call other shards.
#pragma once

#include <algorithm>

#include <absl/time/time.h>

#include "common/model/outcome.h"
#include "common/threads/deadline.h"

namespace embank {

// A step gets a little time even if the steps before it have used up the caller's.
inline Deadline StepDeadline(Deadline deadline) {
  return std::max(deadline, After(absl::Milliseconds(100)));
}

// Whether the operation may go on to its next step. If not, `step` is the answer to its caller.
inline bool Succeeded(const Outcome& step) { return step.done && step.status.ok(); }

}  // namespace embank
