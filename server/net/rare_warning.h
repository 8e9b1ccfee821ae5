#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/threads/deadline.h"
#include "common/threads/mutex.h"

namespace embank {

// A warning that others can set off as often as they like. It is logged at most once in 10 seconds.
class RareWarning {
 public:
  void Log(const std::string& text) {
    MutexLock lock(mutex_);
    if (Clock::now() < next_) {
      ++skipped_;
      return;
    }
    next_ = After(absl::Seconds(10));
    const int64_t skipped = std::exchange(skipped_, 0);
    lock.Unlock();
    skipped == 0 ? spdlog::warn("{}", text)
                 : spdlog::warn("{} (and {} more since the last such line)", text, skipped);
  }

 private:
  Mutex mutex_;
  Deadline next_ ABSL_GUARDED_BY(mutex_) = {};
  int64_t skipped_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace embank
