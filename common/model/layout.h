#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "common/model/partition_map.h"

namespace embank {

inline constexpr uint32_t kDefaultPartitions = 256;
inline constexpr size_t kMostAncestors = 1024;

// While a restore is under way, shards answer only to this in place of their generation.
inline uint64_t RestorersGeneration(uint64_t generation) { return ~generation; }

struct Member {
  std::string address;
  uint64_t instance = 0;  // Drawn anew each time a shard starts blank.
  bool operator==(const Member&) const = default;
};

// Which shards make up a cluster, and which of them holds each partition.
struct Layout {
  uint64_t generation = 0;
  std::vector<Member> members;
  uint32_t coordinator = 0;  // An index into `members`.
  PartitionMap placement;    // Its owners are indexes into `members`.

  // The generations that restores have replaced to get here; the latest kMostAncestors, oldest
  // first.
  std::vector<uint64_t> ancestors = {};
  uint64_t version = 0;  // Rises with each change within a generation.

  bool Replaces(uint64_t other) const;  // Whether that generation is an ancestor.
  bool PlacesRowsAs(const Layout& other) const {
    return members == other.members && placement == other.placement;
  }
  // Whether it is a later layout of the same cluster.
  bool Follows(const Layout& other) const {
    return generation == other.generation ? version > other.version : Replaces(other.generation);
  }
  // Whether the two are generations of one cluster.
  bool IsRelatedTo(const Layout& other) const;
  std::optional<uint32_t> IndexOf(uint64_t instance) const;

  uint32_t PartitionCount() const { return placement.PartitionCount(); }
  Partitioner partitioner() const { return placement.partitioner(); }

  // The index of the member that holds a partition, or the row with an ID.
  uint32_t OwnerOf(uint32_t partition) const { return placement.OwnerOf(partition); }
  const Member& MemberWith(uint32_t partition) const { return members[OwnerOf(partition)]; }

  std::vector<uint32_t> PartitionsOf(uint32_t member) const {
    return placement.PartitionsOf(member);
  }
  bool HasPartitions(uint32_t member) const { return placement.HasPartitions(member); }

  // The next version. A member that leaves has no partitions, and is not the coordinator.
  Layout WithOwner(uint32_t partition, uint32_t member) const;
  Layout Without(uint32_t member) const;
  bool operator==(const Layout&) const = default;
};

// Deals the partitions out in turn, which puts neighbouring IDs, such as the hottest of a sorted
// table, on different shards. Each turn starts at a scrambled member, or IDs whose stride is the
// number of shards would come to one shard in long runs.
Layout DealPartitions(uint64_t generation, std::vector<Member> members, uint32_t coordinator,
                      uint32_t partitions);

absl::Status ValidatePartitionCount(int64_t partitions);
absl::Status ValidateMemberCount(size_t members, uint32_t partitions);
absl::Status ValidateMembers(const std::vector<Member>& members);
absl::Status ValidateLayout(const Layout& layout);

}  // namespace embank
