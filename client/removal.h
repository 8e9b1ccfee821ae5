// Table::Delete and Table::Evict.
#pragma once

#include <cstdint>
#include <span>

#include <absl/status/statusor.h>

#include "client/cluster.h"
#include "client/table_state.h"
#include "client/writer_pool.h"

namespace embank::internal {

absl::StatusOr<int64_t> DeleteRows(const Cluster& cluster, TableState& table,
                                   std::span<const int64_t> ids, WriterPool& writers);

absl::StatusOr<int64_t> EvictRows(const Cluster& cluster, const TableState& table,
                                  int64_t idle_steps, WriterPool& writers);

}  // namespace embank::internal
