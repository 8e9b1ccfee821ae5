#include "client/routing/fork_guard.h"

#include <pthread.h>

namespace embank::internal {

absl::Status CheckNotForked() {
  // Every call asks, so this spares it the system call that comparing process IDs would take.
  static bool is_child = false;
  static const int failed = pthread_atfork(nullptr, nullptr, [] { is_child = true; });
  if (failed != 0) return absl::ResourceExhaustedError("the client ran out of memory");
  if (!is_child) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked from one that had used embank, and cannot call shards; start it "
      "with spawn or exec, or fork before connecting");
}

}  // namespace embank::internal
