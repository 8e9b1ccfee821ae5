// The coordinator's changes to a roster that wait for nothing.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "server/failover/roster.h"
#include "server/failover/watch.h"

namespace embank::failover {

using Pair = std::pair<Instance, Instance>;  // A primary and a joiner.

// Ends the joins and swaps that their primaries have reported on, and takes copies from the shards
// that are down or stopping. It appends the pairs whose join has failed. `sights` go by seat.
void MendCopies(Roster& roster, std::span<const Sight> sights, std::vector<Pair>& failed);

// Takes blank shards into vacant seats, lets members go that have no copies and are down or on
// their way out, and hands over from a coordinator that is. Afterwards `sights` may no longer fit.
void MendSeats(Roster& roster, std::span<const Sight> sights);

// Whether the member may be given copies.
inline bool IsWilling(const Seat& seat, const Sight& sight) {
  return seat.instance != 0 && !seat.leaving && sight.is_fresh && !sight.is_down &&
         sight.beat->instance == seat.instance && !sight.beat->health.stopping;
}

inline bool IsStopping(const Sight& sight) { return sight.is_fresh && sight.beat->health.stopping; }

}  // namespace embank::failover
