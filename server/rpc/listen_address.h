#pragma once

#include <absl/status/statusor.h>

#include "common/address.h"

namespace embank {

struct ListenAddress {
  HostPort address;  // Its host is numeric.
  bool loopback = false;
};

// Picks the one address that a shard asked to listen on `wanted` binds, preferring IPv4. Given a
// name, gRPC would bind all its addresses and be content with any of them, so two shards could
// share a port.
absl::StatusOr<ListenAddress> ResolveListenAddress(const HostPort& wanted);

// Says why `address` cannot be bound, which gRPC only logs.
absl::Status CheckCanBind(const HostPort& address);

}  // namespace embank
