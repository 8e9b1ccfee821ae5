#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "common/base/address.h"
#include "server/cluster/shard.h"
#include "server/coordinator/coordinator.h"
#include "server/monitoring/metrics.h"
#include "server/net/listener.h"
#include "server/roles/training.h"
#include "server/rpc/dispatcher.h"
#include "server/rpc/guard.h"
#include "server/rpc/transports/connection_sorter.h"
#include "server/rpc/transports/grpc_server.h"
#include "server/rpc/transports/shm_server.h"
#include "server/rpc/transports/tcp_server.h"

namespace embank {

struct ServerOptions {
  HostPort address;  // From ResolveListenAddress. Port 0 picks a free one.
  wire::ShardIdentity identity = {};
  Guard::Options guard = {};
  int64_t memory_limit = 0;          // Of the tables. The memory for calls follows from it.
  Role* role = nullptr;              // By default it trains.
  Replicator* replicator = nullptr;  // With two copies. It is the role too.
};

// Answers a shard's calls, on every transport, until it is destroyed.
class Server {
 public:
  // `before_serving` runs once the port is bound, and no call is answered unless it succeeds. The
  // shard halts with the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const ServerOptions& options, Shard& shard, Peers& peers, Metrics& metrics,
      absl::FunctionRef<absl::Status()> before_serving);
  ~Server();

  int port() const { return port_; }

 private:
  Server(const ServerOptions& options, Shard& shard, Peers& peers, Metrics& metrics);

  Shard& shard_;
  std::optional<Coordinator> coordinator_;
  Training training_;
  Role& role_;
  std::optional<Dispatcher> dispatcher_;
  std::unique_ptr<GrpcServer> grpc_;
  std::optional<ShmServer> shm_;
  std::optional<TcpServer> tcp_;
  std::optional<ConnectionSorter> sorter_;
  Listener listener_;
  int port_ = 0;
};

}  // namespace embank
