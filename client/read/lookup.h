#pragma once

#include <span>

#include <absl/status/status.h>

#include "client/batch/arguments.h"
#include "client/batch/data_options.h"
#include "client/routing/router.h"
#include "common/transport/shared_outputs.h"

namespace embank::internal {

// Checks and runs the lookups together, in one round trip unless they are very large.
absl::Status RunLookups(Router& router, std::span<const LookupArguments> lookups,
                        const DataOptions& options, const wire::SharedOutputs& outputs);

}  // namespace embank::internal
