// The shard's side of common/net/shm_protocol.h.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <thread>

#include "common/base/descriptor.h"
#include "server/rpc/dispatcher.h"
#include "server/rpc/transports/connection_threads.h"

namespace embank {

// Answers the data calls of clients on this host, with a thread for each channel.
//
// A client can write to its buffer at any time. That is safe because the handlers read sizes, IDs
// and offsets once, into memory of their own, and use what stays in the buffer only as numbers.
class ShmServer {
 public:
  // Each channel may come to hold a whole buffer of memory. Further clients use TCP.
  static constexpr size_t kMostChannels = 256;

  // Where it cannot listen, it says so in the log and does nothing.
  ShmServer(std::string socket_name, Dispatcher& dispatcher);
  ~ShmServer();  // Lets the calls under way finish.

 private:
  void AcceptUntilStopped();
  void Serve(const Descriptor& socket);

  const std::string socket_name_;
  Dispatcher& dispatcher_;
  const Descriptor listener_;
  ConnectionThreads threads_;
  std::atomic<bool> stopping_ = false;
  std::thread acceptor_;
};

}  // namespace embank
