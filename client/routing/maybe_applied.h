#pragma once

#include <string>

#include <absl/status/status.h>

namespace embank::internal {

// `failure`, with `consequence` added to its message and MaybeApplied() true of it.
absl::Status MarkMaybeApplied(const absl::Status& failure, const char* consequence);

// The message of `failure`, without any such consequence.
std::string CauseOf(const absl::Status& failure);

}  // namespace embank::internal
