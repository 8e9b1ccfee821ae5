// What the ranks of a synchronous group bring to a shard.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "common/base/portable.h"
#include "common/threads/deadline.h"
#include "server/storage/stored_table.h"

namespace embank {

struct GroupRank {
  std::string group;
  uint32_t rank = 0;
  uint32_t world_size = 0;
  bool mean = false;
  uint64_t join_id = 0;  // Drawn anew each time the rank joins.

  // The group's name in the marks.
  uint64_t writer() const {
    uint64_t hash = 0;
    for (const char letter : group) hash = SplitMix64(hash ^ static_cast<uint8_t>(letter));
    return hash | 1;
  }
};

// What one rank brings for some partitions.
struct GroupPart {
  // Its gradients for one table.
  struct Item {
    std::shared_ptr<StoredTable> table;
    uint64_t round = 0;
    int64_t step = 0;
    double lr = 0;
    std::vector<int64_t> ids = {};
    std::vector<const std::byte*> gradients = {};  // A finite row for each ID.

    // Rounds sets these two.
    std::vector<uint32_t> open = {};  // The partitions, in order, that still wait for other ranks.
    uint64_t join_id = 0;             // Its rank's.
  };

  GroupRank from;
  std::vector<uint32_t> partitions;  // In order. They are served here, and hold all the IDs.
  std::vector<Item> items;           // Each for another table.
  Deadline deadline;
  std::function<bool()> has_ended;  // Whether its call has.
  // Called once, from any thread. It keeps the gradients alive, and must neither wait nor throw.
  std::function<void(const absl::Status&)> answer;
};

}  // namespace embank
