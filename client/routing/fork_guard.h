#pragma once

#include <absl/status/status.h>

namespace embank::internal {

// Fails in a child that was forked after the first call of this function. Such a child has gRPC's
// sockets and the parent's writers but none of the threads: its calls would hang, break the
// parent's connections, or make a shard skip the parent's next write as a repeat.
absl::Status CheckNotForked();

}  // namespace embank::internal
