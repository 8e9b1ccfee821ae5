#pragma once

#include <algorithm>
#include <vector>

#include "common/model/catalog.h"

namespace embank::internal {

// The tables that `catalog_holder` lists, in order of name, each with its stored rows and memory
// summed and its highest step taken over `shards`.
inline std::vector<TableReport> TableTotals(const ShardReport& catalog_holder,
                                            const std::vector<ShardReport>& shards) {
  std::vector<TableReport> totals;
  for (const TableReport& listed : catalog_holder.tables) {
    if (listed.entry.staged) continue;
    TableReport& total = totals.emplace_back(TableReport{listed.entry});
    for (const ShardReport& shard : shards) {
      for (const TableReport& share : shard.tables) {
        if (share.entry.id != listed.entry.id) continue;
        total.step = std::max(total.step, share.step);
        total.stored_rows += share.stored_rows;
        total.memory_used += share.memory_used;
      }
    }
  }
  std::sort(totals.begin(), totals.end(), [](const TableReport& a, const TableReport& b) {
    return a.entry.spec.name < b.entry.spec.name;
  });
  return totals;
}

}  // namespace embank::internal
