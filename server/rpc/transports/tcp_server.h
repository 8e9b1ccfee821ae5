// The shard's side of common/net/tcp_protocol.h.
#pragma once

#include <cstddef>

#include "common/base/descriptor.h"
#include "common/net/security.h"
#include "server/rpc/dispatcher.h"
#include "server/rpc/transports/connection_threads.h"

namespace embank {

// It has no port of its own, and is handed its connections. Each gets a thread, which reads a
// request into its final buffer, runs the handler, and writes the reply.
class TcpServer {
 public:
  static constexpr size_t kMostConnections = 4096;  // Further clients use gRPC.

  TcpServer(Dispatcher& dispatcher, wire::ShardIdentity identity);

  // `socket` does not block, and nothing has been read from it.
  void Adopt(Descriptor socket) { threads_.Start(std::move(socket)); }

 private:
  void Serve(const Descriptor& socket);

  Dispatcher& dispatcher_;
  const wire::ShardIdentity identity_;
  ConnectionThreads threads_;
};

}  // namespace embank
