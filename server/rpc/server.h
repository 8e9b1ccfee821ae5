#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "common/address.h"
#include "server/cluster/shard.h"

namespace embank {

// A shard that answers calls, over gRPC and through shared memory, until it is destroyed.
class Server {
 public:
  // `address` comes from ResolveListenAddress. Port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const HostPort& address,
                                                       ShardOptions options);
  ~Server();

  int port() const;

 private:
  class Impl;
  explicit Server(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace embank
