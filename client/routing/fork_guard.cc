#include "client/routing/fork_guard.h"

#include <unistd.h>

namespace embank::internal {

absl::Status CheckNotForked() {
  static const pid_t first_user = getpid();
  if (getpid() == first_user) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked from one that had used embank, and cannot call shards; start it "
      "with spawn or exec, or fork before connecting");
}

}  // namespace embank::internal
