#pragma once

#include <span>

#include <absl/status/status.h>

#include "client/batch/arguments.h"
#include "client/batch/data_options.h"
#include "client/routing/router.h"
#include "client/write/writer_pool.h"
#include "common/rows/merged_rows.h"

namespace embank::internal {

// Checks all the writes and then sends them together: as updates for Merge::kSum, as assignments
// for Merge::kKeepLast.
absl::Status RunWrites(Router& router, std::span<const WriteArguments> writes, Merge merge,
                       const DataOptions& options, WriterPool& writers);

}  // namespace embank::internal
