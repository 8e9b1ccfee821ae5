#include "common/wire/local_protocol.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include <absl/strings/str_format.h>

namespace embank::wire::local {
namespace {

using Attach = int (*)(int, const sockaddr*, socklen_t);

Descriptor OpenSocket(const std::string& name, int flags, Attach attach) {
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0));
  sockaddr_un address{AF_UNIX, {}};
  const size_t size = name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  if (!socket || attach(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                        offsetof(sockaddr_un, sun_path) + 1 + size) != 0) {
    return Descriptor();
  }
  return socket;
}

Pages Map(const Descriptor& file) {
  void* start = mmap(nullptr, kBufferBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return {};
  madvise(start, kBufferBytes, MADV_DONTFORK);  // A forked child must not keep it alive.
  return Pages(static_cast<std::byte*>(start), Unmap{kBufferBytes});
}

// One byte, with room for one descriptor. The kernel closes any more that were sent.
struct Handover {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
  msghdr header{nullptr, 0, &data, 1, control.data(), control.size(), 0};

  cmsghdr* rights() { return reinterpret_cast<cmsghdr*>(control.data()); }
};

template <typename Call>
ssize_t Uninterrupted(Call call) {
  ssize_t result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

std::string SocketName(uint64_t instance, int port) {
  return absl::StrFormat("embank/1/%016x/%d", instance, port);
}

Descriptor Listen(const std::string& name) {
  Descriptor socket = OpenSocket(name, 0, bind);
  return socket && listen(socket.get(), SOMAXCONN) == 0 ? std::move(socket) : Descriptor();
}

Descriptor Connect(const std::string& name) { return OpenSocket(name, SOCK_NONBLOCK, connect); }

bool SendDescriptor(const Descriptor& socket, const Descriptor& file) {
  Handover handover;
  handover.rights()->cmsg_len = handover.control.size();
  handover.rights()->cmsg_level = SOL_SOCKET;
  handover.rights()->cmsg_type = SCM_RIGHTS;
  const int fd = file.get();
  memcpy(CMSG_DATA(handover.rights()), &fd, sizeof(fd));
  return sendmsg(socket.get(), &handover.header, MSG_NOSIGNAL) == 1;
}

Pages SendNewBuffer(const Descriptor& socket) {
  // Growing a file past this limit raises a signal that ends the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kBufferBytes) {
    return {};
  }
  const Descriptor file(memfd_create("embank", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), kBufferBytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return {};
  }
  return SendDescriptor(socket, file) ? Map(file) : Pages();
}

Pages ReceiveBuffer(const Descriptor& socket) {
  Handover handover;
  if (Uninterrupted([&] { return recvmsg(socket.get(), &handover.header, MSG_CMSG_CLOEXEC); }) <
          0 ||
      handover.rights()->cmsg_len != handover.control.size() ||
      handover.rights()->cmsg_type != SCM_RIGHTS) {
    return {};
  }
  int fd = -1;
  memcpy(&fd, CMSG_DATA(handover.rights()), sizeof(fd));
  const Descriptor file(fd);
  // Touching a page beyond a file's end raises SIGBUS, and so can one of hugetlbfs.
  const int seals = fcntl(fd, F_GET_SEALS);
  struct stat status {};
  struct statfs system {};
  const bool sound = seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(fd, &status) == 0 &&
                     status.st_size == kBufferBytes && fstatfs(fd, &system) == 0 &&
                     system.f_type == TMPFS_MAGIC;
  return sound ? Map(file) : Pages();
}

void Packet::SetText(absl::string_view whole) {
  text.fill(0);
  whole.copy(text.data(), text.size());
}

absl::string_view Packet::Text() const { return {text.data(), strnlen(text.data(), text.size())}; }

bool Packet::PointTo(const Message& message, const Pages& buffer) {
  if (message.fragments.size() > fragments.size()) return false;
  fragment_count = 0;
  for (Bytes fragment : message.fragments) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(fragment.data()) - reinterpret_cast<uintptr_t>(buffer.get());
    if (offset > kBufferBytes || fragment.size() > kBufferBytes - offset) return false;
    fragments[fragment_count++] = {static_cast<uint32_t>(offset),
                                   static_cast<uint32_t>(fragment.size())};
  }
  return true;
}

std::optional<Message> Packet::Open(const Pages& buffer) const {
  if (fragment_count > fragments.size()) return std::nullopt;
  Message message;
  message.fragments.reserve(fragment_count);
  for (const auto& [offset, size] : std::span(fragments).first(fragment_count)) {
    if (uint64_t{offset} + size > kBufferBytes) return std::nullopt;
    message.fragments.emplace_back(buffer.get() + offset, size);
  }
  return message;
}

bool Send(const Descriptor& socket, const Packet& packet) {
  return Uninterrupted([&] {
           return send(socket.get(), &packet, sizeof(packet), MSG_NOSIGNAL | MSG_DONTWAIT);
         }) == sizeof(packet);
}

std::optional<Packet> Receive(const Descriptor& socket) {
  Packet packet;
  const ssize_t size =
      Uninterrupted([&] { return recv(socket.get(), &packet, sizeof(packet), MSG_TRUNC); });
  return size == sizeof(packet) ? std::optional(packet) : std::nullopt;
}

}  // namespace embank::wire::local
