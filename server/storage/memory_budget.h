#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include <absl/status/status.h>

namespace embank {

// The memory that a shard's tables may take. Thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  int64_t free() const { return std::max<int64_t>(limit_ - used_, 0); }
  int64_t borrowed() const { return borrowed_; }  // The part of used() that snapshots give back.

  // The answer for a write that has to wait for that. It makes its client send it again.
  absl::Status HoldWrite() {
    ++held_writes_;
    return absl::FailedPreconditionError(
        "it has no memory to spare while a checkpoint is being saved");
  }
  int64_t held_writes() const { return held_writes_; }

 private:
  friend class Reservation;

  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> borrowed_ = 0;
  std::atomic<int64_t> held_writes_ = 0;
};

// While one lasts, its thread's reservations may go past the limit. An entry cannot be refused.
class Overdraft {
 public:
  explicit Overdraft(bool allowed) : before_(std::exchange(is_allowed_, allowed)) {}
  ~Overdraft() { is_allowed_ = before_; }
  Overdraft(const Overdraft&) = delete;
  Overdraft& operator=(const Overdraft&) = delete;

  static bool IsAllowed() { return is_allowed_; }

 private:
  static inline thread_local bool is_allowed_ = false;
  const bool before_;
};

// A share of a budget, given back on destruction. Thread-safe.
//
// The tables that a restore replaces leave their memory to a reservation, its credit, from which
// the new tables take it. So other tables cannot take it in between.
class Reservation {
 public:
  struct Borrowed {};

  explicit Reservation(MemoryBudget& budget, std::weak_ptr<Reservation> credit = {})
      : budget_(budget), credit_(std::move(credit)) {}
  Reservation(MemoryBudget& budget, Borrowed /*tag*/) : budget_(budget), is_borrowed_(true) {}
  ~Reservation() {
    if (const auto heir = heir_.lock()) {
      heir->bytes_ += bytes_;
    } else {
      Shrink(bytes_);
    }
  }

  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  MemoryBudget& budget() const { return budget_; }
  int64_t bytes() const { return bytes_; }

  // For one thread, before the destruction.
  void LeaveTo(std::weak_ptr<Reservation> heir) { heir_ = std::move(heir); }

  // Takes `bytes` more, if they fit. While it has a credit, it need not wait for borrowed memory.
  [[nodiscard]] bool TryGrow(int64_t bytes) {
    const std::shared_ptr<Reservation> credit = credit_.lock();
    const int64_t drawn = credit ? credit->GiveUpTo(bytes) : 0;
    const int64_t limit = budget_.limit_ + (credit ? budget_.borrowed() : 0);
    int64_t used = budget_.used_;
    do {
      if (bytes > drawn && bytes - drawn > limit - used && !Overdraft::IsAllowed()) {
        if (credit) credit->bytes_ += drawn;
        return false;
      }
    } while (!budget_.used_.compare_exchange_weak(used, used + bytes - drawn));
    Count(bytes);
    return true;
  }

  // Takes `bytes` more even past the limit: for small bookkeeping, without which a full shard could
  // no longer train the rows it has.
  void ForceGrow(int64_t bytes) {
    budget_.used_ += bytes;
    Count(bytes);
  }

  void Shrink(int64_t bytes) { ForceGrow(-bytes); }

 private:
  void Count(int64_t bytes) {
    bytes_ += bytes;
    if (is_borrowed_) budget_.borrowed_ += bytes;
  }

  int64_t GiveUpTo(int64_t most) {
    int64_t had = bytes_;
    while (!bytes_.compare_exchange_weak(had, had - std::min(had, most))) {
    }
    return std::min(had, most);
  }

  MemoryBudget& budget_;
  const std::weak_ptr<Reservation> credit_;
  const bool is_borrowed_ = false;
  std::weak_ptr<Reservation> heir_;
  std::atomic<int64_t> bytes_ = 0;
};

}  // namespace embank
