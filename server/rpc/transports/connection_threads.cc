#include "server/rpc/transports/connection_threads.h"

#include <sys/socket.h>

#include <thread>
#include <utility>

#include "common/base/exhaustion.h"

namespace embank {

ConnectionThreads::~ConnectionThreads() {
  MutexLock lock(mutex_);
  for (const int socket : sockets_) shutdown(socket, SHUT_RD);
  const Deadline soon = After(absl::Milliseconds(200));
  while (!sockets_.empty() && ended_.WaitUntil(mutex_, soon)) {
  }
  for (const int socket : sockets_) shutdown(socket, SHUT_RDWR);
  while (!sockets_.empty()) ended_.Wait(mutex_);
}

void ConnectionThreads::Start(Descriptor socket) {
  const int fd = socket.get();
  MutexLock lock(mutex_);
  if (sockets_.size() == most_) return;
  const absl::Status started = CatchExhaustion("it", [&] {
    mutex_.AssumeHeld();
    sockets_.insert(fd);
    std::thread([this, socket = std::move(socket)] {
      IgnoringExhaustion([&] { serve_(socket); });
      MutexLock ending(mutex_);
      sockets_.erase(socket.get());
      ended_.NotifyAll();
    }).detach();
    return absl::OkStatus();
  });
  if (!started.ok()) sockets_.erase(fd);
}

}  // namespace embank
