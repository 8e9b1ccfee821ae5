#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <embank/id_plan.h>

#include "common/model/catalog.h"

namespace embank::internal {

// What all of one client's handles on a table share.
struct TableState {
  TableState(TableEntry table, uint64_t cluster)
      : entry(std::move(table)), generation(cluster), epoch(entry.EpochOfCalls()) {}

  size_t dim() const { return entry.spec.dim; }
  size_t row_bytes() const { return dim() * sizeof(float); }

  const TableEntry entry;
  std::atomic<uint64_t> generation;  // In which `step` was last known.
  std::atomic<uint64_t> epoch;    // That its calls name. Unlike the entry's, it follows restores.
  std::atomic<int64_t> step = 0;  // The highest that this client has used or heard of.
  std::atomic<int64_t> stored_rows = 0;
  uint64_t mirror = 0;        // That its writes name. Only a mirror sets it.
  const IdPlan default_plan;  // For calls that bring no handle of their own.
};

}  // namespace embank::internal
