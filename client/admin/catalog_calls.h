// Creating, finding and dropping tables.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/client.h>

#include "client/routing/router.h"
#include "common/model/features.h"
#include "common/model/outcome.h"

namespace embank::internal {

absl::StatusOr<TableReport> CreateTable(Router& router, const TableSpec& spec,
                                        CreateOptions options);

// These two ask every shard, because any of them may have seen the highest step.
absl::StatusOr<TableReport> FindTable(Router& router, const std::string& name);
absl::StatusOr<std::vector<TableReport>> ListTables(Router& router);

// The same, with the tables that are being restored.
absl::StatusOr<std::vector<TableReport>> ListNamedTables(Router& router);
absl::Status CheckNotRestoring(const TableEntry& entry);

// Raises their steps to the present ones. Fails if one has been replaced or restored.
absl::Status RefreshSteps(Router& router, std::vector<TableReport>& tables);

// Brings the router up to the coordinator's layout. Unlike Router::Refresh, it waits for an answer.
absl::Status LearnLayout(Router& router);

// Fails, and names a shard to upgrade, unless every member has the features that are `needed`. It
// makes no call if the first release has them all.
absl::Status RequireFeatures(Router& router, const Features& needed);

// The same for shards that are about to join, which need the features of every table. Their reports
// are all OK. Like LearnLayout, it brings the router up to date.
absl::Status RequireFeaturesOfTables(Router& router, const Endpoints& newcomers,
                                     const Reports& reports);

absl::Status DropTable(Router& router, const std::string& name);

// Create and drop a table that may be staged. Its spec is resolved.
absl::Status CreateEntry(Router& router, const TableEntry& entry, CreateOptions options);
absl::Status DropEntry(Router& router, const TableEntry& entry);

enum class Commit { kUnderFreeNames, kReplacing, kNotYet };

// Lists staged tables and ends a restore; or with kNotYet, keeps the tables from lapsing.
// They share an epoch. One table on its own also takes its entry's first step and mirror.
Outcome CommitTables(Router& router, const std::vector<TableEntry>& tables, Commit how);

}  // namespace embank::internal
