#pragma once

#include "common/net/security.h"
#include "common/transport/transport.h"

namespace embank::wire {

enum class Transports {
  kFastest,      // Shared memory if it can, then TCP, then gRPC.
  kSockets,      // TCP, then gRPC.
  kWithoutGrpc,  // Shared memory if it can, then TCP.
  kTcp,
  kGrpc,
};

// The real network.
SharedNetwork MakeNetwork(SharedSecurity security, Transports transports = Transports::kSockets);

}  // namespace embank::wire
