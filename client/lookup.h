#pragma once

#include <span>

#include <absl/status/status.h>
#include <embank/client.h>

#include "client/arguments.h"
#include "client/cluster.h"

namespace embank::internal {

// Checks and runs the lookups together, in one round trip unless they are very large.
absl::Status RunLookups(const Cluster& cluster, std::span<const LookupArguments> lookups,
                        const ClientOptions& options);

}  // namespace embank::internal
