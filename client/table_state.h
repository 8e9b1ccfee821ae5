#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "client/batch_plan.h"
#include "common/catalog.h"
#include "common/text.h"

namespace embank::internal {

// What all of one client's handles on a table share.
struct TableState {
  TableState(TableEntry table, uint64_t cluster) : entry(std::move(table)), generation(cluster) {}

  // Fails if the client has since reconnected to another cluster.
  absl::Status CheckIsIn(const Layout& layout) const {
    if (layout.generation == generation) return absl::OkStatus();
    return AboutTable(entry.spec.name,
                      absl::DataLossError("its shards restarted and lost its rows"));
  }

  size_t dim() const { return entry.spec.dim; }
  size_t row_bytes() const { return dim() * sizeof(float); }

  const TableEntry entry;
  const uint64_t generation;
  std::atomic<int64_t> step = 0;  // The highest that this client has used or heard of.
  std::atomic<int64_t> stored_rows = 0;
  RecentIds recent_ids;
};

}  // namespace embank::internal
