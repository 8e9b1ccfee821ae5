// What the ranks of a synchronous group bring to a shard.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "common/base/portable.h"
#include "common/model/partition_set.h"
#include "common/threads/deadline.h"
#include "server/storage/stored_table.h"
#include "server/writes/gradients.h"

namespace embank {

// A group's mark is where a restarted rank learns the round, so it outlasts a writer's by this.
inline constexpr uint32_t kIdleGroupSeconds = 7 * 24 * 3600;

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
    Gradients gradients = {};
    std::optional<double> beta1 = {};
  };

  GroupRank from;
  PartitionSet partitions;  // They are served here, and hold all the IDs.
  std::vector<Item> items;  // Each for another table.
  Deadline deadline;
  uint32_t begun = 0;                       // As in WriteId.
  std::shared_ptr<const void> memory = {};  // Keeps the gradients alive, unless its call does.
  int64_t bytes = 0;                        // All that it holds.

  // The same for the group's mark.
  uint32_t group_begun() const {
    return begun == 0 ? 0 : std::min(begun, UINT32_MAX - kIdleGroupSeconds) + kIdleGroupSeconds;
  }
};

// The call that has brought a part.
struct GroupCall {
  const void* key = nullptr;        // No other call has it until this one is answered.
  std::function<bool()> has_ended;  // Whether its caller has gone.
  // Called once, from any thread. It must neither wait nor throw.
  std::function<void(const absl::Status&)> answer;
};

}  // namespace embank
