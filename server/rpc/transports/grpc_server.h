// Brings gRPC's calls to the dispatcher.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <absl/status/statusor.h>

#include "common/threads/mutex.h"
#include "server/rpc/dispatcher.h"
#include "server/rpc/transports/grpc_credentials.h"

namespace grpc {
class AsyncGenericService;
class Server;
class ServerCompletionQueue;
namespace experimental {
class ExternalConnectionAcceptor;
}
}  // namespace grpc

namespace embank {

// It has no port of its own, and is handed its connections.
class GrpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Create(const wire::ShardIdentity& identity,
                                                            Dispatcher& dispatcher);
  // Gives the calls under way a moment to finish, cancels the rest, and waits until all have ended.
  ~GrpcServer();

  // No call is answered before this.
  void Start();

  // Takes over `socket`, which `listener` has accepted.
  void Adopt(int listener, int socket);

 private:
  class GrpcCall;

  explicit GrpcServer(Dispatcher& dispatcher);

  void AwaitCall();
  void Poll();
  void Forget(GrpcCall* call);

  Dispatcher& dispatcher_;
  std::unique_ptr<GrpcCredentials> credentials_;
  const std::unique_ptr<grpc::AsyncGenericService> service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> pollers_;

  Mutex mutex_;
  size_t living_calls_ ABSL_GUARDED_BY(mutex_) = 0;
  CondVar all_ended_;
};

}  // namespace embank
