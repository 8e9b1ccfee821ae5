// Which partitions go where when shards come and go. It does no input or output.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace embank {

struct PlannedMove {
  uint32_t partition;
  uint32_t from;
  uint32_t to;
};

// The fewest moves after which each shard has partitions in proportion to its weight, and at least
// one. A weight of 0 empties a shard. `owners` index `weights`, of which at least one is above 0,
// and no more than there are partitions. No shard both sends and receives.
std::vector<PlannedMove> PlanMoves(std::span<const uint32_t> owners,
                                   std::span<const int64_t> weights);

}  // namespace embank
