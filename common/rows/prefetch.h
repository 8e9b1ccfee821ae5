#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace embank {

// Starts loading a row that a loop will reach soon. Rows lie at random addresses, which the
// processor cannot predict.
class RowPrefetcher {
 public:
  explicit RowPrefetcher(size_t row_bytes)
      : bytes_(std::min(row_bytes, kMostPerRow)),
        distance_(std::clamp<size_t>(kBytesInFlight / bytes_, 2, 32)) {}

  // How many rows ahead of the current one to prefetch.
  size_t distance() const { return distance_; }

  [[gnu::always_inline]] void Fetch(const std::byte* row) const {
    for (size_t offset = 0; offset < bytes_; offset += kCacheLine) __builtin_prefetch(row + offset);
    __builtin_prefetch(row + bytes_ - 1);  // An unaligned row ends on one more line.
  }

  // Prefetches for iteration `i` of a loop over the pointers in `rows`. The first iteration also
  // fetches the rows within the distance, which for a small batch may be all of them.
  template <typename Rows>
  [[gnu::always_inline]] void Ahead(const Rows& rows, size_t i) const {
    if (i == 0) {
      for (size_t near = 0; near < std::min(distance_, rows.size()); ++near) Fetch(rows[near]);
    }
    if (i + distance_ < rows.size()) Fetch(rows[i + distance_]);
  }

 private:
  static constexpr size_t kCacheLine = 64;
  static constexpr size_t kMostPerRow = 1024;  // Further into a row, the hardware has caught on.
  static constexpr size_t kBytesInFlight = 4096;

  size_t bytes_;
  size_t distance_;
};

}  // namespace embank
