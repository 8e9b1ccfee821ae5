// The shard's side of common/net/shm_protocol.h.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <thread>

#include "common/base/descriptor.h"
#include "common/threads/mutex.h"
#include "server/rpc/dispatcher.h"

namespace embank {

// Answers the data calls of clients on this host, with a thread for each channel.
//
// A client can write to its buffer at any time. That is safe because the handlers read sizes, IDs
// and offsets once, into memory of their own, and use what stays in the buffer only as numbers.
class ShmServer {
 public:
  // Each channel may come to hold a whole buffer of memory. Further clients use gRPC.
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
  std::thread acceptor_;

  Mutex mutex_;
  std::set<int> sockets_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar changed_;
};

}  // namespace embank
