#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include <absl/status/status.h>

namespace embank {

// How the latest creations, stagings and rebalancings ended, so that a late repeat of a request
// gets the same answer and does nothing. A request is known by its random ID. Not thread-safe.
class RecentResults {
 public:
  void Add(uint64_t id, const absl::Status& result) {
    results_.emplace_back(id, result);
    if (results_.size() > kCapacity) results_.pop_front();
  }

  // The one that was added last.
  std::optional<absl::Status> Find(uint64_t id) const {
    for (auto one = results_.rbegin(); one != results_.rend(); ++one) {
      if (one->first == id) return one->second;
    }
    return std::nullopt;
  }

  void Clear() { results_.clear(); }

 private:
  static constexpr size_t kCapacity = 4096;

  std::deque<std::pair<uint64_t, absl::Status>> results_;
};

}  // namespace embank
