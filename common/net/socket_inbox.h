// The inbox of the transports whose attempts are driven through a socket, on the caller's thread.
#pragma once

#include <poll.h>

#include <memory>
#include <optional>
#include <vector>

#include "common/transport/transport.h"

namespace embank::wire {

// One attempt under way. Destroying it abandons that.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual pollfd wanted() const = 0;  // What it waits for.

  // Goes on without blocking, once that has come. Returns how it ended, if it has.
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
  void Expect(std::unique_ptr<Exchange> exchange) { exchanges_.push_back(std::move(exchange)); }
  void Put(Arrival arrival) { arrived_.push_back(std::move(arrival)); }

  bool expects_any() const override { return !exchanges_.empty() || !arrived_.empty(); }
  std::optional<Arrival> Next(Deadline until) override;

 private:
  std::vector<std::unique_ptr<Exchange>> exchanges_;
  std::vector<Arrival> arrived_;
};

}  // namespace embank::wire
