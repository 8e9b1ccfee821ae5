// The client's side of common/net/tcp_protocol.h.
#pragma once

#include <memory>
#include <string>

#include "common/net/security.h"
#include "common/transport/transport.h"

namespace embank::wire {

// A general transport, which keeps as many connections as there have been concurrent calls.
//
// If what is at the address does not speak its protocol, calls take `fallback`, and it tries again
// after ever longer pauses. Without a fallback they fail.
std::shared_ptr<Transport> MakeTcpTransport(const std::string& address, SharedSecurity security,
                                            std::shared_ptr<Transport> fallback);

}  // namespace embank::wire
