#pragma once

#include <functional>
#include <list>
#include <thread>

#include "common/base/descriptor.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"

namespace embank {

// Tells the connections of common/net/tcp_protocol.h from gRPC's, by their first byte, so that both
// can share a port. It reads nothing. Thread-safe.
class ConnectionSorter {
 public:
  using Adopt = std::function<void(Descriptor)>;

  // One that stays silent for a second goes to gRPC, whose clients may wait for the server.
  ConnectionSorter(Adopt tcp, Adopt grpc);
  ~ConnectionSorter();

  void Add(Descriptor socket);

 private:
  struct Unsorted {
    Descriptor socket;
    Deadline deadline;
  };

  void SortUntilStopped();
  void SortSome(std::list<Unsorted>& waiting);

  const Adopt tcp_;
  const Adopt grpc_;
  const Descriptor wake_;

  Mutex mutex_;
  std::list<Unsorted> added_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace embank
