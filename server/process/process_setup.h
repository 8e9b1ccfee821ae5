#pragma once

#include <csignal>

namespace embank {

// Sets up the process of a shard: its allocator, scheduling, log and signals. Returns the signals
// that stop it, which are blocked. Call it before any thread starts.
sigset_t PrepareShardProcess(bool quiet);

// Whether any of `signals`, which are blocked, had arrived.
bool TakePending(const sigset_t& signals);

}  // namespace embank
