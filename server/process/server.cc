#include "server/process/server.h"

#include <algorithm>
#include <utility>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/net/shm_protocol.h"
#include "server/replication/replicator.h"

namespace embank {
namespace {

int64_t MemoryForCalls(int64_t memory_limit) {
  return std::clamp(memory_limit / 16, kMaxRequestBytes, int64_t{2} << 30);
}

}  // namespace

Server::Server(const ServerOptions& options, Shard& shard, Peers& peers, Metrics& metrics)
    : shard_(shard),
      coordinator_(std::in_place, shard, peers, Coordinator::Options()),
      training_(shard, *coordinator_),
      role_(options.role != nullptr ? *options.role : training_),
      dispatcher_(
          std::in_place,
          Services{shard,
                   options.replicator != nullptr ? options.replicator->control() : *coordinator_,
                   role_, options.replicator},
          Guard(options.guard), metrics, MemoryForCalls(options.memory_limit)) {}

// Whatever gives work to a part stops before that part does.
Server::~Server() {
  role_.Halt();
  listener_.Stop();
  sorter_.reset();
  shm_.reset();
  tcp_.reset();
  grpc_.reset();
  dispatcher_.reset();
  coordinator_.reset();
  shard_.Halt();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const ServerOptions& options, Shard& shard, Peers& peers, Metrics& metrics,
    absl::FunctionRef<absl::Status()> before_serving) {
  std::unique_ptr<Server> server(new Server(options, shard, peers, metrics));
  Dispatcher& dispatcher = *server->dispatcher_;
  Listener& listener = server->listener_;
  EMBANK_ASSIGN_OR_RETURN(server->port_, listener.Bind(options.address));
  EMBANK_ASSIGN_OR_RETURN(server->grpc_, GrpcServer::Create(options.identity, dispatcher));
  TcpServer& tcp = server->tcp_.emplace(dispatcher, options.identity);
  EMBANK_RETURN_IF_ERROR(before_serving());

  shard.Proceed();
  server->role_.Resume();
  server->shm_.emplace(wire::shm::SocketName(shard.instance(), server->port_), dispatcher);
  GrpcServer& grpc = *server->grpc_;
  grpc.Start();
  ConnectionSorter& sorter =
      server->sorter_.emplace([&tcp](Descriptor socket) { tcp.Adopt(std::move(socket)); },
                              [&grpc, &listener](Descriptor socket) {
                                grpc.Adopt(listener.socket(), socket.get());
                                socket.Release();
                              });
  listener.Start([&sorter](int socket) { sorter.Add(Descriptor(socket)); });
  return server;
}

}  // namespace embank
