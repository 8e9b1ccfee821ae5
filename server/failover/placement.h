// Where the copies should be, and the joins and swaps that bring them there.
#pragma once

#include <cstdint>
#include <span>

#include "server/failover/mending.h"
#include "server/failover/roster.h"
#include "server/failover/watch.h"

namespace embank::failover {

// Lists the next joins and swaps: first those that protect partitions, then those that give each
// member primaries in proportion to its weight, and last those that put each member's backups on up
// to three peers in other zones. No join is between a pair that is `avoided`.
void Arrange(Roster& roster, std::span<const Sight> sights, std::span<const Pair> avoided);

// Gives a backup to each partition that is born with this version. All members are willing.
void DealBackups(Roster& roster);

// The same, after dealing the primaries of a new cluster anew if the weights call for that.
void DealAll(Roster& roster);

// How many primaries have yet to move, if all members but those that are leaving are willing.
int64_t MisplacedPrimaries(const Roster& roster);

}  // namespace embank::failover
