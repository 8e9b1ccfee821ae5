// Gives a shard the tables that a restore has staged.
#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/status.h>

#include "server/cluster/holdings.h"
#include "server/storage/gate.h"

namespace embank {

// Adds a table to `holdings` for each of its entries that has none. A dense one's rows are not
// initialized, since the restore writes them all. RESOURCE_EXHAUSTED if they do not fit.
absl::Status AllocateRestoredTables(Holdings& holdings, uint32_t member, TableMemory memory);

// Makes `tables` serve the member's partitions under `layout`. The lost ones are left for the
// restore to fill, and the others keep their rows. After a failure the tables are as they were.
absl::Status TakeOverLostPartitions(const std::vector<Refill>& tables, const Layout& layout,
                                    uint32_t member, Gate& gate);

}  // namespace embank
