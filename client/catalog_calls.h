// Creating, finding and dropping tables.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/client.h>

#include "client/cluster.h"

namespace embank::internal {

absl::StatusOr<TableReport> CreateTable(const Cluster& cluster, const TableSpec& spec,
                                        CreateOptions options);

// These two ask every shard, because any of them may have seen the highest step.
absl::StatusOr<TableReport> FindTable(const Cluster& cluster, const std::string& name);
absl::StatusOr<std::vector<TableReport>> ListTables(const Cluster& cluster);

absl::Status DropTable(const Cluster& cluster, const std::string& name);

}  // namespace embank::internal
