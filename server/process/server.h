#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "common/base/address.h"
#include "server/cluster/shard.h"
#include "server/monitoring/metrics.h"
#include "server/rpc/guard.h"

namespace embank {

class ServedCheckpoint;

struct ServerOptions {
  HostPort address;              // From ResolveListenAddress. Port 0 picks a free one.
  std::string certificate = {};  // This and its key are PEM, or empty for no TLS.
  std::string key = {};
  Guard::Options guard = {};
  int64_t memory_limit = 0;  // Of the tables. The memory for calls follows from it.
  ServedCheckpoint* checkpoint = nullptr;
};

// Answers a shard's calls, over gRPC and through shared memory, until it is destroyed.
class Server {
 public:
  // `before_serving` runs once the port is bound, and no call is answered unless it succeeds. The
  // shard halts with the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const ServerOptions& options, Shard& shard, Peers& peers, Metrics& metrics,
      absl::FunctionRef<absl::Status()> before_serving);
  ~Server();

  int port() const;

 private:
  class Impl;
  explicit Server(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace embank
