// Takes each gRPC call from its arrival to its reply: the token, memory, the request, the handler.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "common/threads/work_queue.h"
#include "server/monitoring/metrics.h"
#include "server/net/rare_warning.h"
#include "server/rpc/admission.h"
#include "server/rpc/methods.h"

namespace grpc {
class AsyncGenericService;
class ServerBuilder;
class ServerCompletionQueue;
}  // namespace grpc

namespace embank {

class Exchanges {
 public:
  // It must outlive the server that `builder` builds.
  Exchanges(grpc::ServerBuilder& builder, Services services, const Guard& guard, Metrics& metrics,
            int64_t memory_for_calls);
  ~Exchanges();

  void Start();  // Once the server has.
  // These follow the server's shutdown, in this order.
  void WaitUntilAllHaveEnded();
  void Stop();

 private:
  class Exchange;

  void AwaitCall();
  void Poll();
  void Forget(Exchange* exchange);
  WorkQueue& QueueOf(Lane lane);
  bool IsProven(const std::string& peer);
  void Prove(std::string peer);

  const Services services_;
  const Guard& guard_;
  Metrics& metrics_;
  Admission admission_;
  RareWarning refused_;
  RareWarning shed_;

  const std::unique_ptr<grpc::AsyncGenericService> service_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::vector<std::thread> pollers_;
  WorkQueue slow_lane_{4};
  WorkQueue coordinator_lane_{32};
  WorkQueue from_coordinator_lane_{4};

  std::mutex mutex_;  // Guards the next two.
  size_t living_ = 0;
  absl::flat_hash_set<std::string> proven_;  // Connections, by the client's address and port.
  std::condition_variable all_ended_;
};

}  // namespace embank
