// How the two ends of a new channel show each other that they know a token. Any process on the host
// can connect to the socket, or take its name while the shard is away, so the token is never sent.
//
//   client: a nonce        shard: a nonce, or that it has no token
//   client: its proof      shard: its proof
//
// A proof is an HMAC-SHA256 under the token, of the speaker, the socket's name and both nonces.
// Only then does the client pass its buffer. A client without a token begins with the buffer.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "common/base/descriptor.h"
#include "common/net/security.h"

namespace embank::wire::shm {

// The client's side. A client that uses TLS takes no shard's word that it has no token.
bool Greet(const Descriptor& socket, const std::string& name, const Security& security);

struct Guest {
  size_t token = 0;  // An index, unless there are no tokens.
  Descriptor buffer;
};

// The shard's side, up to the buffer. Nothing unless the client knows one of `tokens`, if there are
// any.
std::optional<Guest> Welcome(const Descriptor& socket, const std::string& name,
                             std::span<const std::string> tokens);

}  // namespace embank::wire::shm
