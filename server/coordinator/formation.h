// Reserves blank shards for a new cluster.
#pragma once

#include <cstdint>
#include <vector>

#include <absl/time/time.h>

#include "common/model/layout.h"
#include "common/model/outcome.h"
#include "server/cluster/shard.h"
#include "server/net/peers.h"

namespace embank {

// Claims all of `members`, which include `shard`, for the cluster with this generation. If one
// cannot be claimed, the others are released. The outcome is then unfinished if that shard did not
// answer, and ABORTED if it has restarted or another cluster has it.
Outcome ClaimMembers(Shard& shard, Peers& peers, std::vector<Member> members, uint64_t generation,
                     absl::Duration timeout);

}  // namespace embank
