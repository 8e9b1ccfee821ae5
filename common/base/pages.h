#pragma once

#include <cstddef>
#include <memory>

#include <absl/status/statusor.h>

namespace embank {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

struct Unmap {
  size_t bytes = 0;
  void operator()(std::byte* start) const;
};

// Memory straight from the kernel, which goes back to it on destruction.
using Pages = std::unique_ptr<std::byte, Unmap>;

// Maps `bytes` of zeros. Every whole 2 MiB is offered for a huge page and the rest is not, so the
// resident size never exceeds `bytes` by more than a small page.
absl::StatusOr<Pages> MapPages(size_t bytes);

// Gives the whole pages within a stretch of Pages back to the kernel.
void DiscardPages(std::byte* start, size_t bytes);

}  // namespace embank
