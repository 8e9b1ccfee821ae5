#include "common/net/socket_inbox.h"

#include <utility>

#include <absl/container/inlined_vector.h>

#include "common/threads/parallel.h"

namespace embank::wire {

// A large request waits for the call's others, so that they can be sent side by side.
void SocketInbox::Start(std::unique_ptr<Exchange> exchange) {
  if (exchange->bytes_to_move() < kBytesPerThread) {
    if (std::optional<Arrival> arrival = exchange->Advance()) return Put(*std::move(arrival));
  }
  Expect(std::move(exchange));
}

// One thread cannot copy to and from sockets as fast as several shards can, so helpers join in.
void SocketInbox::Advance(std::span<const pollfd> sockets) {
  absl::InlinedVector<size_t, 16> ready;
  size_t bytes = 0;
  for (size_t i = 0; i < sockets.size(); ++i) {
    if (sockets[i].revents == 0) continue;
    ready.push_back(i);
    bytes += exchanges_[i]->bytes_to_move();
  }
  absl::InlinedVector<std::optional<Arrival>, 4> arrivals(ready.size());
  ParallelTry(ready.size(), bytes, [&](size_t i) {
    arrivals[i] = exchanges_[ready[i]]->Advance();
    return absl::OkStatus();
  }).IgnoreError();
  for (size_t i = ready.size(); i-- > 0;) {
    if (!arrivals[i]) continue;
    Put(*std::move(arrivals[i]));
    exchanges_.erase(exchanges_.begin() + static_cast<ptrdiff_t>(ready[i]));
  }
}

std::optional<Arrival> SocketInbox::Next(Deadline until) {
  while (arrived_.empty()) {
    absl::InlinedVector<pollfd, 16> sockets;
    for (const std::unique_ptr<Exchange>& exchange : exchanges_)
      sockets.push_back(exchange->wanted());
    const timespec timeout = absl::ToTimespec(Until(until));
    if (ppoll(sockets.data(), sockets.size(), &timeout, nullptr) <= 0) return std::nullopt;
    Advance(sockets);
    if (arrived_.empty() && Clock::now() >= until) return std::nullopt;
  }
  Arrival first = std::move(arrived_.back());
  arrived_.pop_back();
  return first;
}

}  // namespace embank::wire
