#pragma once

#include <cstddef>
#include <span>

namespace embank::wire {

// Hands out a stretch of memory from front to back, in whole cache lines.
class Arena {
 public:
  Arena() = default;
  explicit Arena(std::span<std::byte> memory) : free_(memory) {}

  // Null if there is no room.
  std::byte* Take(size_t bytes) {
    const size_t rounded = RoundUp(bytes);
    if (rounded > free_.size()) return nullptr;
    std::byte* const start = free_.data();
    free_ = free_.subspan(rounded);
    return start;
  }

  static size_t RoundUp(size_t bytes) { return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine; }

 private:
  static constexpr size_t kCacheLine = 64;

  std::span<std::byte> free_;
};

}  // namespace embank::wire
