// Table::Delete and Table::Evict.
#pragma once

#include <cstdint>
#include <span>

#include <absl/status/statusor.h>

#include "client/batch/table_state.h"
#include "client/routing/router.h"
#include "client/write/writer_pool.h"

namespace embank::internal {

absl::StatusOr<int64_t> DeleteRows(Router& router, TableState& table, std::span<const int64_t> ids,
                                   WriterPool& writers);

absl::StatusOr<int64_t> EvictRows(Router& router, const TableState& table, int64_t idle_steps,
                                  WriterPool& writers);

}  // namespace embank::internal
