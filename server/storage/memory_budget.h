#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace embank {

// The memory that a shard's tables may take. Thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  int64_t free() const { return std::max<int64_t>(limit_ - used_, 0); }

 private:
  friend class Reservation;

  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

// A share of a budget, given back on destruction. Thread-safe.
class Reservation {
 public:
  explicit Reservation(MemoryBudget& budget) : budget_(budget) {}
  ~Reservation() { budget_.used_ -= bytes_; }

  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  int64_t bytes() const { return bytes_; }

  // Takes `bytes` more, if they fit.
  [[nodiscard]] bool TryGrow(int64_t bytes) {
    int64_t used = budget_.used_;
    do {
      if (bytes > budget_.limit_ - used) return false;
    } while (!budget_.used_.compare_exchange_weak(used, used + bytes));
    bytes_ += bytes;
    return true;
  }

  // Takes `bytes` more even past the limit: for small bookkeeping, without which a full shard could
  // no longer train the rows it has.
  void ForceGrow(int64_t bytes) {
    budget_.used_ += bytes;
    bytes_ += bytes;
  }

  void Shrink(int64_t bytes) { ForceGrow(-bytes); }

 private:
  MemoryBudget& budget_;
  std::atomic<int64_t> bytes_ = 0;
};

}  // namespace embank
