#pragma once

#include <span>

#include <absl/status/status.h>
#include <embank/client.h>

#include "client/arguments.h"
#include "client/router.h"
#include "client/writer_pool.h"
#include "common/merged_rows.h"

namespace embank::internal {

// Checks all the writes and then sends them together: as updates for Merge::kSum, as assignments
// for Merge::kKeepLast.
absl::Status RunWrites(Router& router, std::span<const WriteArguments> writes, Merge merge,
                       const ClientOptions& options, WriterPool& writers);

}  // namespace embank::internal
