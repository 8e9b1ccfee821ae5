#include "common/base/buffer.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <new>
#include <utility>

#include "common/base/pages.h"
#include "common/threads/mutex.h"

namespace embank {
namespace {

constexpr size_t kSmallestPooled = size_t{64} << 10;
constexpr size_t kMostIdleBytes = size_t{32} << 20;

// A buffer starts in mid-page. The kernel copies it to a fresh page, just behind a few bytes of
// HTTP/2 header, and AMD's Zen 3 copies three times slower when the target's offset in its page is
// slightly above the source's.
constexpr size_t kSkew = 2048;

size_t SizeOf(const Pages& pages) { return pages.get_deleter().bytes; }

class Pool {
 public:
  // Prefers the buffer returned last, which is the likeliest to be in cache.
  Pages Take(size_t bytes) {
    {
      MutexLock lock(mutex_);
      const auto found = std::find_if(idle_.begin(), idle_.end(),
                                      [&](const Pages& pages) { return SizeOf(pages) == bytes; });
      if (found != idle_.end()) {
        Pages pages = std::move(*found);
        idle_.erase(found);
        idle_bytes_ -= bytes;
        return pages;
      }
    }
    absl::StatusOr<Pages> pages = MapPages(bytes);
    if (!pages.ok()) throw std::bad_alloc();
    return *std::move(pages);
  }

  void Return(Pages pages) {
    if (SizeOf(pages) > kMostIdleBytes) return;
    MutexLock lock(mutex_);
    idle_bytes_ += SizeOf(pages);
    idle_.push_front(std::move(pages));
    for (; idle_bytes_ > kMostIdleBytes; idle_.pop_back()) idle_bytes_ -= SizeOf(idle_.back());
  }

 private:
  Mutex mutex_;
  std::deque<Pages> idle_ ABSL_GUARDED_BY(mutex_);
  size_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Never destroyed: gRPC's threads may release a buffer while the process exits.
Pool& ThePool() {
  static auto* const pool = new Pool;
  return *pool;
}

}  // namespace

Buffer AllocateBuffer(size_t bytes) {
  if (bytes < kSmallestPooled) {
    auto array = std::make_shared_for_overwrite<std::byte[]>(std::max<size_t>(bytes, 1));
    return {array, array.get()};
  }
  bytes += kSkew;
  Pages pages = ThePool().Take(bytes > kMostIdleBytes ? bytes : std::bit_ceil(bytes));
  const Unmap unmap = pages.get_deleter();
  return {pages.release() + kSkew,
          [unmap](std::byte* start) { ThePool().Return(Pages(start - kSkew, unmap)); }};
}

}  // namespace embank
