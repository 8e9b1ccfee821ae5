// A TCP connection, with or without TLS, whose calls never block.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include "common/base/descriptor.h"
#include "common/net/tls.h"
#include "common/wire/message.h"

namespace embank::wire {

// Each call does what it can. It returns whether it has finished, or UNAVAILABLE if the connection
// has failed. To go on, wait until the socket has the poll events in wanted(), and call it again.
class Stream {
 public:
  using Outgoing = absl::InlinedVector<Bytes, 12>;

  explicit Stream(int socket);  // Which must outlive it.
  explicit Stream(Descriptor socket) : Stream(socket.get()) { owned_ = std::move(socket); }

  int socket() const { return socket_; }
  int16_t wanted() const { return wanted_; }

  // Whether the other side has neither closed the connection nor sent anything.
  bool IsQuiet() const;

  // From now on, the bytes pass through `session`. Its handshake is UNAUTHENTICATED if the other
  // side's certificate is wrong.
  void UseTls(TlsSession session) { tls_ = std::move(session); }
  absl::StatusOr<bool> Handshake();

  // These leave in their argument what is yet to be filled, or to be sent.
  absl::StatusOr<bool> Read(std::span<std::byte>& rest);
  absl::StatusOr<bool> Write(Outgoing& rest);

 private:
  absl::StatusOr<bool> WriteTls(Outgoing& rest);
  void WakeAt(size_t bytes);  // The socket has POLLIN once it holds that many, or is closed.
  // For a call of OpenSSL, or of the system, that has not succeeded.
  absl::StatusOr<bool> AfterTls(int result);
  absl::StatusOr<bool> AfterSystem(int16_t wanted);

  int socket_;
  Descriptor owned_;
  TlsSession tls_;  // Null without TLS.
  int16_t wanted_ = 0;
  int wake_at_ = 1;
};

}  // namespace embank::wire
