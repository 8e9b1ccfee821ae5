#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "common/model/catalog.h"

namespace embank::internal {

// The tables that `catalog_holder` lists, staged ones too, in order of name. Each has its stored
// rows and memory summed, and its highest step taken, over `shards`.
inline std::vector<TableReport> TableTotals(const ShardReport& catalog_holder,
                                            std::span<const ShardReport> shards) {
  std::vector<TableReport> totals;
  absl::flat_hash_map<uint64_t, size_t> index_of;
  for (const TableReport& listed : catalog_holder.tables) {
    index_of[listed.entry.id] = totals.size();
    totals.push_back({listed.entry});
  }
  for (const ShardReport& shard : shards) {
    for (const TableReport& share : shard.tables) {
      const auto found = index_of.find(share.entry.id);
      if (found == index_of.end()) continue;
      TableReport& total = totals[found->second];
      if (share.entry.epoch != total.entry.epoch) continue;
      total.step = std::max(total.step, share.step);
      total.stored_rows += share.stored_rows;
      total.removed_rows += share.removed_rows;
      total.memory_used += share.memory_used;
      total.has_unfenced_clients |= share.has_unfenced_clients;
    }
  }
  std::sort(totals.begin(), totals.end(), [](const TableReport& a, const TableReport& b) {
    return a.entry.spec.name < b.entry.spec.name;
  });
  return totals;
}

}  // namespace embank::internal
