#pragma once

#include <string>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "common/net/security.h"

namespace embank::wire {

// gRPC reports a failed handshake like any broken connection, and without its cause. This makes a
// handshake of its own, and sends nothing else. The result is UNAUTHENTICATED, with the cause, if
// trying again cannot help; otherwise OK.
absl::Status DiagnoseTls(const std::string& address, const Security& security,
                         absl::Duration timeout);

}  // namespace embank::wire
