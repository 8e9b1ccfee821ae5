// Gives back what a process keeps for reuse, once nothing has used it for a while.
#pragma once

#include <memory>

#include <absl/time/time.h>

#include "common/threads/deadline.h"

namespace embank {

// How long memory is kept for the next call. Touching it anew takes about a hundredth of this.
inline constexpr absl::Duration kIdleMemoryLifetime = absl::Seconds(2);

class IdleHolder {
 public:
  virtual ~IdleHolder() = default;

  // Lets go of whatever has been idle for too long. It must not throw.
  virtual void ReleaseIdle() = 0;
};

// Has one process-wide thread visit `holder` about once a second, for as long as that lives.
void VisitWhenIdle(std::weak_ptr<IdleHolder> holder);

}  // namespace embank
