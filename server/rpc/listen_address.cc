#include "server/rpc/listen_address.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <string>
#include <system_error>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "common/status_macros.h"

namespace embank {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::Status CannotListen(const HostPort& address, const std::string& reason) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", address.ToString(), ": ", reason));
}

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

absl::Status CheckCanBind(const HostPort& address) {
  EMBANK_ASSIGN_OR_RETURN(const AddressList list, Resolve(address));
  const int fd = socket(list->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  const bool bound = fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
                     bind(fd, list->ai_addr, list->ai_addrlen) == 0;
  const int error = errno;
  if (fd >= 0) close(fd);
  return bound ? absl::OkStatus() : CannotListen(address, std::generic_category().message(error));
}

}  // namespace embank
