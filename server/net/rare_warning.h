#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/threads/deadline.h"

namespace embank {

// A warning that others can set off as often as they like. It is logged at most once in 10 seconds.
class RareWarning {
 public:
  void Log(const std::string& text) {
    std::unique_lock lock(mutex_);
    if (Clock::now() < next_) {
      ++skipped_;
      return;
    }
    next_ = After(absl::Seconds(10));
    const int64_t skipped = std::exchange(skipped_, 0);
    lock.unlock();
    skipped == 0 ? spdlog::warn("{}", text)
                 : spdlog::warn("{} (and {} more since the last such line)", text, skipped);
  }

 private:
  std::mutex mutex_;  // Guards the next two.
  Deadline next_ = {};
  int64_t skipped_ = 0;
};

}  // namespace embank
