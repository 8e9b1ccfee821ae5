#pragma once

#include <algorithm>
#include <cstdint>

#include <absl/status/status.h>
#include <embank/files.h>
#include <embank/interrupt.h>

namespace embank::internal {

// Counts a long call's work, tells its caller, and is where the call can be interrupted.
class ProgressMeter {
 public:
  ProgressMeter(const Progress& progress, int64_t total) : progress_(progress), total_(total) {}

  absl::Status Advance(int64_t work) {
    done_ += work;
    if (progress_) progress_(done_, std::max(done_, total_));
    return InterruptScope::Interrupted() ? absl::CancelledError("interrupted") : absl::OkStatus();
  }

 private:
  const Progress& progress_;
  const int64_t total_;
  int64_t done_ = 0;
};

}  // namespace embank::internal
