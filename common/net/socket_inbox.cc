#include "common/net/socket_inbox.h"

#include <utility>

#include <absl/container/inlined_vector.h>

namespace embank::wire {

std::optional<Arrival> SocketInbox::Next(Deadline until) {
  while (arrived_.empty()) {
    absl::InlinedVector<pollfd, 16> sockets;
    for (const std::unique_ptr<Exchange>& exchange : exchanges_)
      sockets.push_back(exchange->wanted());
    const timespec timeout = absl::ToTimespec(Until(until));
    if (ppoll(sockets.data(), sockets.size(), &timeout, nullptr) <= 0) return std::nullopt;
    for (size_t i = sockets.size(); i-- > 0;) {
      if (sockets[i].revents == 0) continue;
      if (std::optional<Arrival> arrival = exchanges_[i]->Advance()) {
        Put(*std::move(arrival));
        exchanges_.erase(exchanges_.begin() + static_cast<ptrdiff_t>(i));
      }
    }
    if (arrived_.empty() && Clock::now() >= until) return std::nullopt;
  }
  Arrival first = std::move(arrived_.back());
  arrived_.pop_back();
  return first;
}

}  // namespace embank::wire
