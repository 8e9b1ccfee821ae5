// Between the roster, which the protocol changes, and the catalog, which a shard's tables follow.
#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/status.h>

#include "common/model/catalog.h"
#include "server/failover/roster.h"

namespace embank {

Catalog CatalogOf(const failover::Roster& roster, failover::Instance self);

// Makes the tables, the generation and its ancestors those of `catalog`.
void SetContents(failover::Roster& roster, const Catalog& catalog);

// Gives a salt to each table that lacks one. A table that keeps its rows keeps that of `before`.
void AddSalts(Catalog& catalog, const Catalog& before);

// These two change a roster that has its next version already. `seats` are for the layout's
// members.
void Found(failover::Roster& roster, const Layout& layout, std::vector<failover::Seat> seats);

// For a restore that fences all clients. `catalog` is the first of its generation. With
// `keeps_placement` every copy stays where it is. It changes nothing if it fails.
absl::Status Refound(failover::Roster& roster, const Catalog& catalog,
                     std::vector<failover::Seat> seats, bool keeps_placement);

}  // namespace embank
