#include "common/base/buffer.h"

#include <algorithm>
#include <bit>
#include <new>
#include <optional>
#include <utility>

#include "common/base/pages.h"
#include "common/threads/idle_pool.h"

namespace embank {
namespace {

constexpr size_t kSmallestPooled = size_t{64} << 10;
constexpr size_t kMostIdleBytes = size_t{128} << 20;

// A buffer starts in mid-page. The kernel copies it to a fresh page, just behind a few bytes of
// header, and AMD's Zen 3 copies three times slower when the target's offset in its page is
// slightly above the source's.
constexpr size_t kSkew = 2048;

// Never destroyed: gRPC's threads may release a buffer while the process exits.
IdlePool<Pages>& ThePool() {
  static const auto* const pool =
      new std::shared_ptr(IdlePool<Pages>::Create(kMostIdleBytes, kIdleMemoryLifetime));
  return **pool;
}

Pages TakePages(size_t bytes) {
  if (std::optional<Pages> idle = ThePool().Take(bytes)) return *std::move(idle);
  absl::StatusOr<Pages> pages = MapPages(bytes);
  if (!pages.ok()) throw std::bad_alloc();
  return *std::move(pages);
}

}  // namespace

Buffer AllocateBuffer(size_t bytes) {
  if (bytes < kSmallestPooled) {
    auto array = std::make_shared_for_overwrite<std::byte[]>(std::max<size_t>(bytes, 1));
    return {array, array.get()};
  }
  bytes += kSkew;
  Pages pages = TakePages(bytes > kMostIdleBytes / 2 ? bytes : std::bit_ceil(bytes));
  const Unmap unmap = pages.get_deleter();
  return {pages.release() + kSkew, [unmap](std::byte* start) {
            ThePool().Return(Pages(start - kSkew, unmap), unmap.bytes);
          }};
}

}  // namespace embank
