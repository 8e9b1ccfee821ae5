#include "server/net/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "server/net/descriptors.h"
#include "server/net/rare_warning.h"

namespace embank {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<AddressList> Resolve(const HostPort& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  if (error != 0) return CannotListen(address, gai_strerror(error));
  return AddressList(list, &freeaddrinfo);
}

}  // namespace

absl::Status CannotListen(const HostPort& address, const std::string& reason) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", address.ToString(), ": ", reason));
}

absl::StatusOr<ListenAddress> ResolveListenAddress(const HostPort& wanted) {
  EMBANK_ASSIGN_OR_RETURN(const AddressList list, Resolve(wanted));
  const addrinfo* chosen = list.get();
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = list.get();

  std::array<char, NI_MAXHOST> text{};
  const int error = getnameinfo(chosen->ai_addr, chosen->ai_addrlen, text.data(), text.size(),
                                nullptr, 0, NI_NUMERICHOST);
  if (error != 0) return CannotListen(wanted, gai_strerror(error));
  const std::string host = text.data();
  return ListenAddress{{host, wanted.port}, absl::StartsWith(host, "127.") || host == "::1"};
}

absl::StatusOr<BoundSocket> ListenOn(const HostPort& address) {
  EMBANK_ASSIGN_OR_RETURN(const AddressList list, Resolve(address));
  Descriptor socket(::socket(list->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto set = [&](int level, int option, int value) {
    return setsockopt(socket.get(), level, option, &value, sizeof(value)) == 0;
  };
  sockaddr_in6 bound{};  // The port is in the same place in both families.
  socklen_t size = sizeof(bound);
  if (!socket || !set(SOL_SOCKET, SO_REUSEADDR, 1) || !set(IPPROTO_TCP, TCP_NODELAY, 1) ||
      (list->ai_family == AF_INET6 && !set(IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
      bind(socket.get(), list->ai_addr, list->ai_addrlen) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0 ||
      getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0)
    return CannotListen(address, std::generic_category().message(errno));
  return BoundSocket{std::move(socket), ntohs(bound.sin6_port)};
}

absl::StatusOr<int> Listener::Bind(const HostPort& address) {
  // Every address of the machine includes those of IPv6, where it has any.
  if (address.host == "0.0.0.0") {
    if (absl::StatusOr<int> port = Bind({"::", address.port}); port.ok()) return port;
  }
  EMBANK_ASSIGN_OR_RETURN(BoundSocket bound, ListenOn(address));
  socket_ = std::move(bound.socket);
  return bound.port;
}

void Listener::Start(std::function<void(int)> adopt) {
  thread_ = std::thread([this, adopt = std::move(adopt)] { AcceptUntilStopped(adopt); });
}

void Listener::Stop() {
  stopping_ = true;
  shutdown(socket(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

void Listener::AcceptUntilStopped(const std::function<void(int)>& adopt) {
  RareWarning crowded;
  while (!stopping_) {
    const int accepted = accept4(socket(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (accepted < 0) {
      if (!stopping_) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } else if (AreDescriptorsScarce(accepted, kSpareOfCallers)) {
      close(accepted);
      crowded.Log("turning connections away, because file descriptors are running out");
    } else {
      adopt(accepted);
    }
  }
}

}  // namespace embank
