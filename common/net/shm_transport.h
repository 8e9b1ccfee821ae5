// The client's side of common/net/shm_protocol.h.
#pragma once

#include <memory>
#include <string>

#include "common/net/security.h"
#include "common/transport/transport.h"

namespace embank::wire {

// The shortcut to a shard on this host. It keeps as many channels as there have been concurrent
// calls, and closes those that stay idle, which frees their buffers on both sides.
std::shared_ptr<Transport> MakeShmTransport(std::string socket_name, SharedSecurity security);

}  // namespace embank::wire
