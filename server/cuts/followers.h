#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "common/threads/deadline.h"
#include "server/cuts/changes.h"

namespace embank {

// The named readers for whom a shard tracks its tables' changes. It may forget any of them, or any
// of their changes, since a follower then reads the table whole. Not thread-safe.
class Followers {
 public:
  // Begins a new interval at `cut`. Returns the complete ones that lead up to it, oldest first. The
  // gate must be closed.
  std::vector<Interval> Advance(const std::shared_ptr<StoredTable>& table, uint64_t follower,
                                uint64_t cut);

  // Forgets what changed before `cut`, for the follower that took it.
  void Commit(uint64_t cut);

  void ForgetIf(absl::FunctionRef<bool(const StoredTable&)> is_gone);
  void ForgetIdle();  // For a day.

 private:
  struct Follower {
    uint64_t name;
    Deadline last_cut = {};
    std::vector<Interval> intervals = {};  // The last is open.
  };

  // For each table, the one that has been idle for longest is first.
  absl::flat_hash_map<const StoredTable*, std::vector<Follower>> followers_;
};

}  // namespace embank
