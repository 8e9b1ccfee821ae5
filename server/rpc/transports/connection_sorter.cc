#include "server/rpc/transports/connection_sorter.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <utility>
#include <vector>

#include "common/base/exhaustion.h"
#include "common/net/tcp_protocol.h"

namespace embank {

ConnectionSorter::ConnectionSorter(Adopt tcp, Adopt grpc)
    : tcp_(std::move(tcp)),
      grpc_(std::move(grpc)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      thread_([this] { SortUntilStopped(); }) {}

ConnectionSorter::~ConnectionSorter() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
  }
  eventfd_write(wake_.get(), 1);
  thread_.join();
}

void ConnectionSorter::Add(Descriptor socket) {
  IgnoringExhaustion([&] {
    MutexLock lock(mutex_);
    added_.push_back({std::move(socket), After(wire::tcp::kPatienceForAGreeting)});
  });
  eventfd_write(wake_.get(), 1);
}

void ConnectionSorter::SortUntilStopped() {
  std::list<Unsorted> waiting;  // The oldest is first.
  while (true) {
    eventfd_t ignored = 0;
    eventfd_read(wake_.get(), &ignored);
    MutexLock lock(mutex_);
    if (stopping_) return;
    waiting.splice(waiting.end(), added_);
    lock.Unlock();
    const absl::Status sorted = CatchExhaustion("", [&] {
      SortSome(waiting);
      return absl::OkStatus();
    });
    if (!sorted.ok()) waiting.clear();
  }
}

void ConnectionSorter::SortSome(std::list<Unsorted>& waiting) {
  std::vector<pollfd> sockets = {{wake_.get(), POLLIN, 0}};
  for (const Unsorted& one : waiting) sockets.push_back({one.socket.get(), POLLIN, 0});
  const timespec timeout =
      absl::ToTimespec(waiting.empty() ? kLongestWait : Until(waiting.front().deadline));
  ppoll(sockets.data(), sockets.size(), &timeout, nullptr);

  const Deadline now = Clock::now();
  size_t index = 0;
  waiting.remove_if([&](Unsorted& one) {
    if (sockets[++index].revents == 0 && now < one.deadline) return false;
    char first = 0;
    recv(one.socket.get(), &first, 1, MSG_PEEK | MSG_DONTWAIT);
    (first == wire::tcp::kPlainGreeting[0] ? tcp_ : grpc_)(std::move(one.socket));
    return true;
  });
}

}  // namespace embank
