#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/model/catalog.h"

namespace embank::internal {

// Places the partitions of `layout`, whose members have reported `shards`, after the cluster `old`
// has lost some of its own. The first `survivors` keep the partitions that they say they have.
// Returns the others, which are lost, in ascending order.
std::vector<uint32_t> DealLostPartitions(const Layout& old, const std::vector<ShardReport>& shards,
                                         size_t survivors, Layout& layout);

}  // namespace embank::internal
