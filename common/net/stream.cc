#include "common/net/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"

namespace embank::wire {
namespace {

// A reader that is woken for each packet of a large message slows both ends down.
constexpr size_t kLargestPacket = size_t{64} << 10;
constexpr size_t kMostBytesForAWakeUp = size_t{1} << 20;

absl::Status ConnectionClosed() { return absl::UnavailableError("the connection was closed"); }

void DropSent(Stream::Outgoing& rest, size_t bytes) {
  auto* first = rest.begin();
  for (; first != rest.end() && first->size() <= bytes; ++first) bytes -= first->size();
  if (first != rest.end()) *first = first->subspan(bytes);
  rest.erase(rest.begin(), first);
}

}  // namespace

// A peer whose machine has died is noticed within two minutes.
Stream::Stream(int socket) : socket_(socket) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket_, level, option, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 15);
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
}

void Stream::WakeAt(size_t bytes) {
  const int value = static_cast<int>(bytes);
  if (std::exchange(wake_at_, value) != value)
    setsockopt(socket_, SOL_SOCKET, SO_RCVLOWAT, &value, sizeof(value));
}

bool Stream::IsQuiet() const {
  pollfd socket{socket_, POLLIN, 0};
  return poll(&socket, 1, 0) == 0;
}

absl::StatusOr<bool> Stream::AfterSystem(int16_t wanted) {
  wanted_ = wanted;
  if (errno == EAGAIN || errno == EINTR) return false;
  return absl::UnavailableError(std::generic_category().message(errno));
}

absl::StatusOr<bool> Stream::AfterTls(int result) {
  const int error = SSL_get_error(tls_.get(), result);
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
    wanted_ = error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    return false;
  }
  return reason == nullptr ? ConnectionClosed()
                           : absl::UnavailableError(absl::StrCat("TLS: ", reason));
}

absl::StatusOr<bool> Stream::Handshake() {
  ERR_clear_error();
  const int result = SSL_do_handshake(tls_.get());
  if (result == 1) return true;
  absl::StatusOr<bool> outcome = AfterTls(result);
  if (!outcome.ok()) EMBANK_RETURN_IF_ERROR(VerdictOnCertificate(*tls_));
  return outcome;
}

absl::StatusOr<bool> Stream::Read(std::span<std::byte>& rest) {
  if (tls_) ERR_clear_error();
  while (!rest.empty()) {
    size_t bytes = 0;
    if (tls_) {
      const int result = SSL_read_ex(tls_.get(), rest.data(), rest.size(), &bytes);
      if (result != 1) return AfterTls(result);
    } else {
      const ssize_t result = recv(socket_, rest.data(), rest.size(), MSG_DONTWAIT);
      if (result == 0) return ConnectionClosed();
      if (result < 0) {
        absl::StatusOr<bool> outcome = AfterSystem(POLLIN);
        WakeAt(rest.size() < kLargestPacket ? 1 : std::min(rest.size(), kMostBytesForAWakeUp));
        return outcome;
      }
      bytes = result;
    }
    rest = rest.subspan(bytes);
  }
  WakeAt(1);
  return true;
}

absl::StatusOr<bool> Stream::Write(Outgoing& rest) {
  // After an empty last one, TLS would tell the system that more follows, and the rest would wait.
  rest.erase(std::remove_if(rest.begin(), rest.end(), [](Bytes one) { return one.empty(); }),
             rest.end());
  if (tls_) return WriteTls(rest);
  while (!rest.empty()) {
    absl::InlinedVector<iovec, 12> parts;
    for (const Bytes bytes : rest)
      parts.push_back({const_cast<std::byte*>(bytes.data()), bytes.size()});
    msghdr header{};
    header.msg_iov = parts.data();
    header.msg_iovlen = parts.size();
    const ssize_t sent = sendmsg(socket_, &header, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0) return AfterSystem(POLLOUT);
    DropSent(rest, sent);
  }
  return true;
}

// Each record is a system call. All but the last say that more follows, so that they share packets.
absl::StatusOr<bool> Stream::WriteTls(Outgoing& rest) {
  ERR_clear_error();
  while (!rest.empty()) {
    const Bytes record = rest[0].first(std::min<size_t>(rest[0].size(), SSL3_RT_MAX_PLAIN_LENGTH));
    SetMoreFollows(*tls_, rest.size() > 1 || record.size() < rest[0].size());
    size_t bytes = 0;
    const int result = SSL_write_ex(tls_.get(), record.data(), record.size(), &bytes);
    if (result != 1) return AfterTls(result);
    DropSent(rest, bytes);
  }
  return true;
}

}  // namespace embank::wire
