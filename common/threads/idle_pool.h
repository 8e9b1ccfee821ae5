#pragma once

#include <cstddef>
#include <iterator>
#include <list>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "common/threads/janitor.h"
#include "common/threads/mutex.h"

namespace embank {

// Keeps things that are costly to make for their next use, but only so many and for so long.
// Thread-safe.
template <typename Thing>
class IdlePool final : public IdleHolder {
 public:
  // `most` bounds the sum of the things' weights.
  static std::shared_ptr<IdlePool> Create(size_t most, absl::Duration lifetime) {
    std::shared_ptr<IdlePool> pool(new IdlePool(most, lifetime));
    VisitWhenIdle(pool);
    return pool;
  }

  // The one of that weight that came back last, which is the likeliest to be in cache.
  std::optional<Thing> Take(size_t weight = 1) {
    MutexLock lock(mutex_);
    for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
      if (idle->weight != weight) continue;
      Thing thing = std::move(idle->thing);
      idle_.erase(idle);
      total_ -= weight;
      return thing;
    }
    return std::nullopt;
  }

  // It does not throw, so a destructor may call it.
  void Return(Thing thing, size_t weight = 1) {
    if (weight > most_) return;
    try {
      MutexLock lock(mutex_);
      idle_.push_front({std::move(thing), weight, After(lifetime_)});
      total_ += weight;
      if (total_ <= most_) return;
    } catch (const std::bad_alloc&) {
      return;
    }
    ReleaseIdle();
  }

  void ReleaseIdle() override { DropUntil(Clock::now()); }
  void Clear() { DropUntil(Deadline::max()); }

 private:
  struct Idle {
    Thing thing;
    size_t weight;
    Deadline expiry;
  };

  IdlePool(size_t most, absl::Duration lifetime) : most_(most), lifetime_(lifetime) {}

  void DropUntil(Deadline time) {
    std::list<Idle> dropped;  // They are destroyed after the lock is released.
    MutexLock lock(mutex_);
    while (!idle_.empty() && (total_ > most_ || idle_.back().expiry <= time)) {
      total_ -= idle_.back().weight;
      dropped.splice(dropped.end(), idle_, std::prev(idle_.end()));
    }
  }

  const size_t most_;
  const absl::Duration lifetime_;
  Mutex mutex_;
  std::list<Idle> idle_ ABSL_GUARDED_BY(mutex_);  // The newest is first.
  size_t total_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace embank
