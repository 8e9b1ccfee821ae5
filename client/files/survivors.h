#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/model/catalog.h"

namespace embank::internal {

// The instance that has a partition's backup, as far as `shard` knows; or 0.
uint64_t BackupOf(const ShardReport& shard, uint32_t partition);

// Whether each partition has a copy on one of these members, which all have their rows.
bool HaveEveryPartition(const std::vector<ShardReport>& members, uint32_t partitions);

// Places the partitions of `layout`, whose members have reported `shards`, after the cluster `old`
// has lost some of its own. The first `survivors` keep the partitions that they say they have.
// Returns the others, which are lost, in ascending order.
std::vector<uint32_t> DealLostPartitions(const Layout& old, const std::vector<ShardReport>& shards,
                                         size_t survivors, Layout& layout);

}  // namespace embank::internal
