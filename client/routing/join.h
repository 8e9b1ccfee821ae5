#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "client/routing/cluster.h"

namespace embank::internal {

// Finds the cluster that the shards at `addresses` belong to, or last did, or forms one if all are
// blank. `answers` gets what they said last.
absl::StatusOr<Cluster> JoinCluster(const std::vector<std::string>& addresses,
                                    const wire::SharedNetwork& network, absl::Duration timeout,
                                    Reports* answers = nullptr);

}  // namespace embank::internal
