#include "common/base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include <absl/strings/str_cat.h>

#include "common/base/text.h"

namespace embank {

void Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

absl::StatusOr<Pages> MapPages(size_t bytes) {
  if (bytes == 0) return Pages();
  const auto page = static_cast<size_t>(getpagesize());
  const size_t size = (bytes + page - 1) / page * page;
  // A huge page must start on a multiple of its size: map more, and trim both ends.
  const size_t slack = size >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapped =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    const std::string reason = std::generic_category().message(errno);
    return absl::ResourceExhaustedError(absl::StrCat(
        "the system refused ", FormatBytes(static_cast<double>(bytes)), " of memory: ", reason));
  }
  auto* start = static_cast<std::byte*>(mapped);
  if (slack > 0) {
    const size_t head = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
    if (head > 0) munmap(start, head);
    start += head;
    munmap(start + size, slack - head);
    // Where this fails, the memory is only slower.
    madvise(start, size / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  }
  return Pages(start, Unmap{size});
}

void DiscardPages(std::byte* start, size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t head = -reinterpret_cast<uintptr_t>(start) % page;
  if (bytes < head + page) return;
  const size_t size = (bytes - head) / page * page;
  madvise(start + head, size, MADV_NOHUGEPAGE);  // Or the kernel would fill the hole again.
  madvise(start + head, size, MADV_DONTNEED);
}

}  // namespace embank
