// The inbox of the transports whose attempts are driven through a socket, while the caller waits.
#pragma once

#include <poll.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/transport/transport.h"

namespace embank::wire {

// One attempt under way. Destroying it abandons that.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual pollfd wanted() const = 0;                  // What it waits for.
  virtual size_t bytes_to_move() const { return 0; }  // Roughly the most in its next Advance.

  // Goes on without blocking, on any thread, once that has come. Returns how it ended, if it has.
  virtual std::optional<Arrival> Advance() = 0;
};

// A shard answers CANCELLED when it stops, or gives up on a call. Another attempt may do better.
inline absl::Status ErrorInReply(uint32_t code, absl::string_view text) {
  const absl::Status status(static_cast<absl::StatusCode>(code & 0xff), text);
  if (absl::IsCancelled(status)) return absl::UnavailableError("it gave up on the call");
  return status.ok() ? absl::UnknownError(text) : status;
}

class SocketInbox : public Inbox {
 public:
  void Start(std::unique_ptr<Exchange> exchange);  // Which has not advanced yet.
  void Expect(std::unique_ptr<Exchange> exchange) { exchanges_.push_back(std::move(exchange)); }

  bool expects_any() const override { return !exchanges_.empty() || !arrived_.empty(); }
  std::optional<Arrival> Next(Deadline until) override;

 private:
  void Put(Arrival arrival) { arrived_.push_back(std::move(arrival)); }
  void Advance(std::span<const pollfd> sockets);  // With an entry for each exchange.

  std::vector<std::unique_ptr<Exchange>> exchanges_;
  std::vector<Arrival> arrived_;
};

}  // namespace embank::wire
