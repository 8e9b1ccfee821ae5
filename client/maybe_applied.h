#pragma once

#include <absl/status/status.h>

namespace embank::internal {

// `failure`, with `consequence` added to its message and MaybeApplied() true of it.
absl::Status MarkMaybeApplied(const absl::Status& failure, const char* consequence);

}  // namespace embank::internal
