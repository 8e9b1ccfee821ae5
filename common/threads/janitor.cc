#include "common/threads/janitor.h"

#include <chrono>
#include <list>
#include <system_error>
#include <thread>
#include <utility>

#include "common/threads/mutex.h"

namespace embank {
namespace {

class Janitor {
 public:
  void Add(std::weak_ptr<IdleHolder> holder) {
    MutexLock lock(mutex_);
    added_.push_back(std::move(holder));
    if (is_running_) return;
    try {
      std::thread([this] { Run(); }).detach();
      is_running_ = true;
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // Without a thread, idle memory stays until the next holder is added.
    }
  }

 private:
  [[noreturn]] void Run() {
    std::list<std::weak_ptr<IdleHolder>> holders;
    while (true) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      MutexLock lock(mutex_);
      holders.splice(holders.end(), added_);
      lock.Unlock();
      holders.remove_if([](const std::weak_ptr<IdleHolder>& weak) {
        const std::shared_ptr<IdleHolder> holder = weak.lock();
        if (holder) holder->ReleaseIdle();
        return holder == nullptr;
      });
    }
  }

  Mutex mutex_;
  std::list<std::weak_ptr<IdleHolder>> added_ ABSL_GUARDED_BY(mutex_);
  bool is_running_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void VisitWhenIdle(std::weak_ptr<IdleHolder> holder) {
  static auto* const janitor = new Janitor;  // Never destroyed, because its thread never ends.
  janitor->Add(std::move(holder));
}

}  // namespace embank
