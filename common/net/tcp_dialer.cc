#include "common/net/tcp_dialer.h"

#include <netdb.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/net/openssl.h"

namespace embank::wire {
namespace {

absl::Status SystemFailure(int error) {
  return absl::UnavailableError(std::generic_category().message(error));
}

}  // namespace

// A name is resolved on a thread of its own, because nothing can interrupt getaddrinfo.
struct TcpDialer::Resolution {
  void Run(const std::string& host, const std::string& port, int flags) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = flags;
    addrinfo* found = nullptr;
    error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found);
    list.reset(found);
  }

  int error = 0;
  openssl::Owned<addrinfo, freeaddrinfo> list;
  std::atomic<bool> is_running = false;  // Meanwhile the two above are the thread's.
  Descriptor ended;                      // Readable afterwards.
};

TcpDialer::TcpDialer(const HostPort& address, std::optional<TlsContext> tls, size_t first_address)
    : address_(address),
      tls_(std::move(tls)),
      first_address_(first_address),
      resolution_(std::make_shared<Resolution>()),
      unsent_{std::as_bytes(std::span(tcp::Greeting(tls_.has_value())))} {}

pollfd TcpDialer::wanted() const {
  if (!stream_) return {resolution_->ended.get(), POLLIN, 0};
  return {stream_->socket(), stage_ == Stage::kConnecting ? int16_t{POLLOUT} : stream_->wanted(),
          0};
}

absl::StatusOr<bool> TcpDialer::Advance() {
  absl::StatusOr<bool> done = true;
  const auto is_due = [&](Stage stage) { return done.value_or(false) && stage_ <= stage; };
  if (is_due(Stage::kResolving)) done = Resolve();
  if (is_due(Stage::kConnecting)) done = Connect();
  if (is_due(Stage::kGreeting)) done = Greet();
  if (is_due(Stage::kHandshaking) && tls_) done = stream_->Handshake();
  return done;
}

absl::StatusOr<bool> TcpDialer::Resolve() {
  if (std::exchange(stage_, Stage::kResolving) == Stage::kNew) {
    const std::string port = absl::StrCat(address_.port);
    resolution_->Run(address_.host, port, AI_NUMERICHOST);
    if (resolution_->error == EAI_NONAME) {
      resolution_->ended = Descriptor(eventfd(0, EFD_CLOEXEC));
      if (!resolution_->ended) return SystemFailure(errno);
      resolution_->is_running = true;
      std::thread([resolution = resolution_, host = address_.host, port] {
        resolution->Run(host, port, 0);
        resolution->is_running = false;
        eventfd_write(resolution->ended.get(), 1);
      }).detach();
    }
  }
  if (resolution_->is_running) return false;
  if (resolution_->error == 0) return true;
  return absl::UnavailableError(
      absl::StrCat("cannot resolve its name: ", gai_strerror(resolution_->error)));
}

absl::StatusOr<bool> TcpDialer::Connect() {
  stage_ = Stage::kConnecting;
  int error = 0;
  if (stream_) {
    socklen_t size = sizeof(error);
    if (getsockopt(stream_->socket(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error == 0)
      return true;
  }
  std::vector<const addrinfo*> all;
  for (const addrinfo* one = resolution_->list.get(); one != nullptr; one = one->ai_next)
    all.push_back(one);
  while (tried_ < all.size()) {
    const addrinfo& next = *all[(first_address_ + tried_++) % all.size()];
    Descriptor socket(::socket(next.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (socket &&
        (connect(socket.get(), next.ai_addr, next.ai_addrlen) == 0 || errno == EINPROGRESS)) {
      stream_.emplace(std::move(socket));
      return false;
    }
    if (error != ECONNREFUSED) error = errno;  // That says more than a family that is missing here.
  }
  return SystemFailure(error);
}

absl::StatusOr<bool> TcpDialer::Greet() {
  stage_ = Stage::kGreeting;
  absl::StatusOr<bool> done = stream_->Write(unsent_);
  if (done.value_or(false)) done = stream_->Read(unread_);
  const std::string_view heard(greeting_.data(), greeting_.size() - unread_.size());
  if (heard == tcp::Greeting(!tls_)) return TlsMismatch(tls_.has_value());
  if (!tcp::kPlainGreeting.starts_with(heard) && !tcp::kTlsGreeting.starts_with(heard)) {
    if (Clock::now() >= greeting_is_due_)
      return absl::UnavailableError("connecting took so long that it may have taken us for gRPC");
    return absl::InvalidArgumentError(
        "it does not offer the transport \"tcp\", so it is older or behind an HTTP/2 proxy; "
        "upgrade it, or use the transport \"auto\"");
  }
  if (!done.ok()) {
    return absl::UnavailableError(
        "it closed the connection unanswered; if it is older or behind a proxy, use the transport "
        "\"auto\"");
  }
  if (!*done) return false;
  stage_ = Stage::kHandshaking;
  if (tls_) stream_->UseTls(tls_->Connect(stream_->socket(), address_.host));
  return true;
}

}  // namespace embank::wire
