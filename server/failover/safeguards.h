#pragma once

namespace embank::failover {

// The clauses that the simulation takes out one at a time, to show that it notices.
enum class Safeguard {
  kMajority,
  kWaitForBackup,
  kEpochAndOrder,
  kReadLease,
  kOutwaitLeases,
  kReadyJoinerCounts,
  kJoinBeforeDropping,
};

// Always true. The simulation links a function of its own in its place.
bool Keeps(Safeguard safeguard);

}  // namespace embank::failover
