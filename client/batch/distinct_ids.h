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

// What one shard is asked about one table in one piece. It holds no IDs: those go from the batch
// straight into the request.
struct Share {
  std::vector<uint32_t>
      units;  // Indexes into the distinct IDs or, if the plan is pooled, the batch.
  // If it is pooled: the bags that have any of those IDs, and where each starts among them.
  std::vector<uint32_t> bags;
  std::vector<int64_t> offsets;

  // For each row that travels, its bag or its distinct ID's index.
  std::span<const uint32_t> rows() const { return bags.empty() ? units : bags; }
};

struct DistinctIds {
  Deduped deduped;
  Repeats repeats;
  // These two are set only for a batch that is small enough to keep in an IdPlan.
  PartitionMap placement = {};
  std::vector<Share> shares = {};  // Under that placement.

  bool IsOf(std::span<const int64_t> ids) const;  // Whether it was made from these.

  bool HasSharesFor(Destinations destinations) const {
    return shares.size() == destinations.count && placement == destinations.placement;
  }
};

DistinctIds FindDistinct(std::span<const int64_t> ids);

// What FindDistinct would make of the distinct IDs of `all`.
DistinctIds EachOnce(const DistinctIds& all);

// Each destination's share of the indexes [begin, end) into `ids`; or, unless `order` is empty, of
// those entries of it.
std::vector<Share> ShareOut(std::span<const int64_t> ids, std::span<const uint32_t> order,
                            size_t begin, size_t end, Destinations destinations);

}  // namespace embank::internal
