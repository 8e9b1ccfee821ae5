#pragma once

#include <poll.h>

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include <absl/status/statusor.h>

#include "common/base/address.h"
#include "common/net/stream.h"
#include "common/net/tcp_protocol.h"
#include "common/net/tls.h"
#include "common/threads/deadline.h"

namespace embank::wire {

// Opens one connection of tcp_protocol.h without ever blocking: it resolves the host, connects,
// greets the shard, and makes the TLS handshake.
class TcpDialer {
 public:
  // `address` outlives it. It tries the host's addresses in turn, beginning at `first_address`.
  TcpDialer(const HostPort& address, std::optional<TlsContext> tls, size_t first_address);

  // True once the stream is ready. Otherwise, call it again when wanted() has come.
  absl::StatusOr<bool> Advance();
  pollfd wanted() const;

  // Whether something has accepted the connection. A failure after that may be one of protocol.
  bool is_connected() const { return stage_ >= Stage::kGreeting; }

  Stream TakeStream() { return *std::move(stream_); }

 private:
  enum class Stage { kNew, kResolving, kConnecting, kGreeting, kHandshaking };
  struct Resolution;

  absl::StatusOr<bool> Resolve();
  absl::StatusOr<bool> Connect();
  absl::StatusOr<bool> Greet();

  const HostPort& address_;
  const std::optional<TlsContext> tls_;
  const size_t first_address_;
  Stage stage_ = Stage::kNew;
  std::shared_ptr<Resolution> resolution_;
  size_t tried_ = 0;
  const Deadline greeting_is_due_ = After(tcp::kPatienceForAGreeting);
  std::optional<Stream> stream_;
  Stream::Outgoing unsent_;
  std::array<char, tcp::kPlainGreeting.size()> greeting_ = {};
  std::span<std::byte> unread_ = std::as_writable_bytes(std::span(greeting_));
};

}  // namespace embank::wire
