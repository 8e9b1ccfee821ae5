#include <poll.h>

#include <algorithm>
#include <utility>

#include <embank/interrupt.h>

#include "common/transport/transports.h"

namespace embank::wire {

void AwaitChannels(Round& round, Deadline until, std::vector<size_t>& which,
                   std::vector<size_t>& again) {
  std::vector<pollfd> sockets;
  sockets.reserve(which.size());
  for (size_t index : which) sockets.push_back({round.calls[index].channel->socket(), POLLIN, 0});

  const Deadline doubtful = After(absl::Seconds(1));
  // Answers that are already there count even after the deadline.
  for (bool last = false; !which.empty() && !last;) {
    if (Clock::now() >= doubtful) round.Doubt();
    last = Clock::now() >= until || round.IsOver();
    const absl::Duration wait = std::min(Until(until), absl::FromChrono(InterruptScope::kInterval));
    const timespec timeout = absl::ToTimespec(last ? absl::ZeroDuration() : wait);
    if (ppoll(sockets.data(), sockets.size(), &timeout, nullptr) <= 0) continue;
    for (auto i = std::ssize(sockets); i-- > 0;) {
      if (sockets[i].revents == 0) continue;
      const size_t index = which[i];
      sockets.erase(sockets.begin() + i);
      which.erase(which.begin() + i);
      const std::shared_ptr<LocalChannel>& channel = round.calls[index].channel;
      std::optional<absl::StatusOr<Message>> reply = channel->Receive();
      if (!reply || absl::IsUnavailable(reply->status())) {
        again.push_back(index);
        continue;
      }
      if (reply->ok()) (*reply)->owner = channel;
      round.Answer(index, *std::move(reply));
    }
  }
}

}  // namespace embank::wire
