#pragma once

#include <cstddef>
#include <functional>
#include <set>

#include "common/base/descriptor.h"
#include "common/threads/mutex.h"

namespace embank {

// Gives each of a transport's connections a thread. Thread-safe.
class ConnectionThreads {
 public:
  // It returns once its socket has nothing more to read.
  using Serve = std::function<void(const Descriptor&)>;

  ConnectionThreads(size_t most, Serve serve) : most_(most), serve_(std::move(serve)) {}
  ~ConnectionThreads();  // Gives the calls under way a moment to finish, and waits for the threads.

  // It closes the socket if there are too many, or if no thread can be had.
  void Start(Descriptor socket);

 private:
  const size_t most_;
  const Serve serve_;

  Mutex mutex_;
  std::set<int> sockets_ ABSL_GUARDED_BY(mutex_);
  CondVar ended_;
};

}  // namespace embank
