// Calls between a client and a shard on one host, through shared memory.
//
// A *channel* is a Unix socket and a buffer. The client connects, proves any token as in
// shm_handshake.h, and passes the buffer as a memfd whose size is sealed. For each call it writes
// the request into the buffer and sends a Packet that says where; the shard writes the reply behind
// the request and answers with another. Requests and replies are those of
// proto/embank/v1/shard.proto.
//
// A packet may also bring the client's *output file*, which the channel then keeps. A lookup that
// asks for it has its rows written there, and not into the reply.
//
// The socket's name is abstract and the files have none, so all vanish with the two processes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <absl/strings/string_view.h>

#include "common/base/descriptor.h"
#include "common/base/pages.h"
#include "common/transport/shared_file.h"
#include "common/wire/message.h"

namespace embank::wire::shm {

// The instance makes a shard on another host, or in another network namespace, impossible to find.
// The port does the same for one that the client reaches through a proxy. The first number is the
// version of this protocol.
std::string SocketName(uint64_t instance, int port);

// These give an empty result on any failure, after which the general transport takes over.
Descriptor Listen(const std::string& name);
Descriptor Connect(const std::string& name);  // Its calls never block.
Pages SendNewBuffer(const Descriptor& socket);
Pages MapBuffer(const Descriptor& file);

struct Packet {
  struct Fragment {
    uint32_t offset;
    uint32_t size;
  };

  uint32_t code = 0;  // In a reply, the status code.
  uint32_t fragment_count = 0;
  std::array<Fragment, 15> fragments = {};
  std::array<char, 896> text = {};  // The method's path, or an error's message. NUL ends it early.

  void SetText(absl::string_view whole);  // Cuts what does not fit.
  absl::string_view Text() const;

  // False unless all of `message` is in `buffer`.
  bool PointTo(const Message& message, const Pages& buffer);
  // Nothing unless all the fragments are within `buffer`. The result has no owner.
  std::optional<Message> Open(const Pages& buffer) const;
};

bool Send(const Descriptor& socket, const Packet& packet, const Descriptor& file = Descriptor());
// Nothing if the other side has gone, or sent something else.
std::optional<Packet> Receive(const Descriptor& socket, Descriptor* file = nullptr);

}  // namespace embank::wire::shm
