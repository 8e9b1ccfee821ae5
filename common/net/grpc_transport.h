#pragma once

#include <memory>
#include <string>

#include "common/net/security.h"
#include "common/transport/transport.h"

namespace embank::wire {

// The general transport. All calls to one address share a connection, until that fails or is
// silent.
std::shared_ptr<Transport> MakeGrpcTransport(std::string address, SharedSecurity security);

}  // namespace embank::wire
