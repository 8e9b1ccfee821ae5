// The shard's side of common/net/shm_protocol.h.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "common/base/descriptor.h"
#include "server/monitoring/metrics.h"
#include "server/rpc/guard.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {

// Answers the data calls of clients on this host, with a thread for each channel.
//
// A client can write to its buffer at any time. That is safe because the handlers read sizes, IDs
// and offsets once, into memory of their own, and use what stays in the buffer only as numbers.
class LocalServer {
 public:
  // Each channel may come to hold a whole buffer of memory. Further clients use gRPC.
  static constexpr size_t kMostChannels = 256;

  // Where it cannot listen, it says so in the log and does nothing.
  LocalServer(std::string socket_name, Services services, const Guard& guard, Metrics& metrics);
  ~LocalServer();  // Lets the calls under way finish.

 private:
  void AcceptUntilStopped();
  void Serve(const Descriptor& socket);

  const std::string socket_name_;
  const Services services_;
  const Guard& guard_;
  Metrics& metrics_;
  const Descriptor listener_;
  std::thread acceptor_;

  std::mutex mutex_;  // Guards the next two.
  std::set<int> sockets_;
  bool stopping_ = false;
  std::condition_variable changed_;
};

}  // namespace embank
