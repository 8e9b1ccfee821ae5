// A serving request has a few IDs in each of many frozen tables. Planning each table's batch would
// take longer than the rows take to come, and no update follows that could use the plans.
#pragma once

#include <span>

#include <absl/status/statusor.h>

#include "client/batch/arguments.h"
#include "client/batch/data_options.h"
#include "client/routing/router.h"

namespace embank::internal {

// Asks each shard once, with repeated IDs left in and bags pooled there. `lookups` have been
// checked. Returns false, with the outputs still to be filled, if the call is not of that kind or
// a shard could not answer at once.
absl::StatusOr<bool> TrySmallLookups(Router& router, std::span<const LookupArguments> lookups,
                                     const DataOptions& options);

}  // namespace embank::internal
