// A batch's distinct IDs, and how they are shared out among the routes to the shards.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/model/layout.h"
#include "common/model/partition_map.h"
#include "common/rows/dedup.h"

namespace embank::internal {

// Where IDs are sent: by their partition, to one of `count` owners.
struct Destinations {
  const PartitionMap& placement;
  size_t count;

  static Destinations Of(const Layout& layout) { return {layout.placement, layout.members.size()}; }
};

// What one shard is asked about one table in one piece.
struct Share {
  std::vector<int64_t> ids;
  std::vector<int64_t> offsets;  // If the plan is pooled.
  std::vector<float> weights;    // If it is pooled and the batch has weights.
  // For each row that travels: its bag if the plan is pooled, otherwise its index among the
  // distinct IDs.
  std::vector<uint32_t> rows;
};

struct DistinctIds {
  Deduped deduped;
  Repeats repeats;
  // The next three are set only for a batch that is small enough to keep in an IdPlan.
  std::vector<int64_t> ids = {};  // As they were given.
  PartitionMap placement = {};
  std::vector<Share> shares = {};  // Under that placement.

  bool HasSharesFor(Destinations destinations) const {
    return shares.size() == destinations.count && placement == destinations.placement;
  }
};

DistinctIds FindDistinct(std::span<const int64_t> ids);

// What FindDistinct would make of the distinct IDs of `all`.
DistinctIds EachOnce(const DistinctIds& all);

// Each destination's share of the distinct IDs with the indexes [begin, end).
std::vector<Share> ShareOut(const Deduped& deduped, size_t begin, size_t end,
                            Destinations destinations);

}  // namespace embank::internal
