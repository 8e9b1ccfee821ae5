#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "server/coordinator/control.h"
#include "server/coordinator/recent_results.h"
#include "server/replication/store_publisher.h"

namespace embank {

// Asks these shards, which may include this one, whether they suit the node's cluster.
absl::StatusOr<std::vector<ShardReport>> DescribeFellows(SharedNode& node, Peers& peers,
                                                         std::span<const Member> shards,
                                                         Deadline deadline);

// Adds and removes a cluster's seats. The protocol then moves the copies by itself, so this only
// waits for that. Not thread-safe.
class Reseating {
 public:
  Reseating(SharedNode& node, Peers& peers, StorePublisher& publisher, RecentResults& results)
      : node_(node), peers_(peers), publisher_(publisher), results_(results) {}

  // As Control::Rebalance.
  Outcome Rebalance(uint64_t id, const MemberChange& change, std::optional<uint64_t> asked_at,
                    Deadline deadline);

 private:
  absl::Status Check(const MemberChange& change, Deadline deadline);
  Outcome Await(const MemberChange& change, Deadline deadline);
  Outcome GiveUpRemoving(Deadline deadline);

  SharedNode& node_;
  Peers& peers_;
  StorePublisher& publisher_;
  RecentResults& results_;

  uint64_t begun_ = 0;  // The rebalancing whose change has been committed.
  std::optional<Deadline> without_room_since_;
  uint64_t oldest_accepted_version_ = 0;  // As in Rebalancer.
};

}  // namespace embank
