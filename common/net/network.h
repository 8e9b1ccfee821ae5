#pragma once

#include "common/net/security.h"
#include "common/transport/transport.h"

namespace embank::wire {

enum class Shortcuts { kNone, kSharedMemory };

// The real network: gRPC to any shard, and the shortcuts asked for.
SharedNetwork MakeNetwork(SharedSecurity security, Shortcuts shortcuts = Shortcuts::kNone);

}  // namespace embank::wire
