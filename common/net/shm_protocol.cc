#include "common/net/shm_protocol.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include <absl/strings/str_format.h>

namespace embank::wire::shm {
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

// A packet, with room for one descriptor. The kernel closes any more that were sent.
struct Envelope {
  Packet packet;
  iovec data{&packet, sizeof(packet)};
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

Pages SendNewBuffer(const Descriptor& socket) {
  const Descriptor file = CreateFile(kBufferBytes);
  return file && Send(socket, Packet(), file) ? MapBuffer(file) : Pages();
}

Pages MapBuffer(const Descriptor& file) {
  Pages buffer = MapFile(file, kBufferBytes);
  if (buffer)
    madvise(buffer.get(), kBufferBytes, MADV_DONTFORK);  // A forked child must not keep it alive.
  return buffer;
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

bool Send(const Descriptor& socket, const Packet& packet, const Descriptor& file) {
  Envelope envelope{packet};
  envelope.rights()->cmsg_len = envelope.control.size();
  envelope.rights()->cmsg_level = SOL_SOCKET;
  envelope.rights()->cmsg_type = SCM_RIGHTS;
  const int fd = file.get();
  memcpy(CMSG_DATA(envelope.rights()), &fd, sizeof(fd));
  if (!file) envelope.header.msg_controllen = 0;
  return Uninterrupted([&] {
           return sendmsg(socket.get(), &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT);
         }) == sizeof(packet);
}

std::optional<Packet> Receive(const Descriptor& socket, Descriptor* file) {
  Envelope envelope;
  const ssize_t size = Uninterrupted(
      [&] { return recvmsg(socket.get(), &envelope.header, MSG_TRUNC | MSG_CMSG_CLOEXEC); });
  int fd = -1;
  if (envelope.rights()->cmsg_len == envelope.control.size() &&
      envelope.rights()->cmsg_type == SCM_RIGHTS) {
    memcpy(&fd, CMSG_DATA(envelope.rights()), sizeof(fd));
  }
  Descriptor received(fd);
  if (file != nullptr) *file = std::move(received);
  // Out of descriptors, the kernel drops the file. Going on would put rows in the one before it.
  if (size != sizeof(Packet) || (envelope.header.msg_flags & MSG_CTRUNC) != 0) return std::nullopt;
  return envelope.packet;
}

}  // namespace embank::wire::shm
