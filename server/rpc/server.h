#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "common/address.h"
#include "server/cluster/shard.h"

namespace embank {

// Answers a shard's calls, over gRPC and through shared memory, until it is destroyed.
class Server {
 public:
  // `address` comes from ResolveListenAddress. Port 0 picks a free one. `before_serving` runs once
  // the port is bound, and no call is answered unless it succeeds. The shard halts with the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const HostPort& address, Shard& shard, Peers& peers,
      absl::FunctionRef<absl::Status()> before_serving);
  ~Server();

  int port() const;

 private:
  class Impl;
  explicit Server(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace embank
