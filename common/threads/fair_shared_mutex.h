#pragma once

#include <mutex>
#include <shared_mutex>

namespace embank {

// A reader-writer lock whose readers queue behind a waiting writer. glibc's own lets them pass it,
// so lookups that keep overlapping would hold off an update for ever.
class FairSharedMutex {
 public:
  void lock() {
    std::lock_guard turn(gate_);
    mutex_.lock();
  }
  void lock_shared() {
    std::lock_guard turn(gate_);
    mutex_.lock_shared();
  }
  void unlock() { mutex_.unlock(); }
  void unlock_shared() { mutex_.unlock_shared(); }

 private:
  std::mutex gate_;
  std::shared_mutex mutex_;
};

}  // namespace embank
