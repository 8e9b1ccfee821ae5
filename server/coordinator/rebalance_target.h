// Which shards a rebalancing is to end with, and whether they can hold the rows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/model/layout.h"
#include "server/cluster/shard.h"
#include "server/coordinator/rebalance_plan.h"
#include "server/net/peers.h"

namespace embank {

// Adding a shard that is a member already does nothing, and so does removing one that is not.
struct MemberChange {
  std::vector<Member> add;
  std::vector<uint64_t> remove;  // Instances.
  std::vector<std::string> remove_addresses =
      {};  // With two copies, their seats go even if vacant.

  bool operator==(const MemberChange&) const = default;
};

struct RebalanceTarget {
  std::vector<Member> shards;    // The members when it began, and then those that are added.
  std::vector<int64_t> weights;  // For each of them its memory limit, or 0 if it is removed.

  // The moves that are left to make from `layout`. They name a shard by its index in `shards`.
  std::vector<PlannedMove> MovesFrom(const Layout& layout) const;
};

// Asks every shard that takes part for its state and its memory, and changes nothing. Fails if one
// is not fit to take part, or if the rows would not fit. `coordinator` is that of `layout`.
absl::StatusOr<RebalanceTarget> ChooseRebalanceTarget(const Shard& coordinator, Peers& peers,
                                                      const Layout& layout,
                                                      const MemberChange& change,
                                                      absl::Duration timeout);

}  // namespace embank
