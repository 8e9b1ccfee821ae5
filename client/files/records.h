// Moves whole records between a table and the blocks of a checkpoint.
#pragma once

#include <absl/status/status.h>
#include <embank/table.h>

#include "client/batch/table_state.h"
#include "client/routing/router.h"
#include "client/write/writer_pool.h"
#include "io/checkpoint/row_block.h"

namespace embank::internal {

// Fills an empty block: a dense table's from its first_id, and a growing table's from `place`.
absl::Status ReadBlock(Router& router, TableState& table, ScanPlace& place, io::RowBlock& block);

// The table is staged.
absl::Status WriteBlock(Router& router, TableState& table, const io::RowBlock& block,
                        WriterPool::Lease& writer);

}  // namespace embank::internal
