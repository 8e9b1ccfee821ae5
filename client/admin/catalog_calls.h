// Creating, finding and dropping tables.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/client.h>

#include "client/routing/router.h"
#include "common/model/outcome.h"

namespace embank::internal {

absl::StatusOr<TableReport> CreateTable(Router& router, const TableSpec& spec,
                                        CreateOptions options);

// These two ask every shard, because any of them may have seen the highest step.
absl::StatusOr<TableReport> FindTable(Router& router, const std::string& name);
absl::StatusOr<std::vector<TableReport>> ListTables(Router& router);

// Brings the router up to the coordinator's layout. Unlike Router::Refresh, it waits for an answer.
absl::Status LearnLayout(Router& router);

absl::Status DropTable(Router& router, const std::string& name);

// The same two for a table that may be staged. Its spec is resolved.
absl::Status CreateEntry(Router& router, const TableEntry& entry, CreateOptions options);
absl::Status DropEntry(Router& router, const TableEntry& entry);

enum class Commit { kUnderFreeNames, kReplacing, kNotYet };

// Lists staged tables and ends a restore; or with kNotYet, keeps the tables from lapsing.
Outcome CommitTables(Router& router, const std::vector<uint64_t>& table_ids, Commit how);

}  // namespace embank::internal
