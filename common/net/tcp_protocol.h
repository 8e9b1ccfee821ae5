// The messages of proto/embank/v1/shard.proto in plain frames, on a shard's one port.
//
// The client opens with a greeting, by which the shard tells the connection from gRPC's, and the
// shard answers with its own. If both ask for TLS, the handshake follows. The connection then
// carries one call at a time, and closing it ends that call:
//
//   request  RequestHead, the method's path, the `authorization` metadata, the message
//   reply    ReplyHead, and the message or an error's text
//
// Numbers are little-endian.
#pragma once

#include <cstdint>
#include <string_view>

#include <absl/time/time.h>

namespace embank::wire::tcp {

// As long as HTTP/2's own greeting, and ended like an HTTP/1 request. So a proxy or an older shard
// turns it down at once. The number is the version of this protocol.
inline constexpr std::string_view kPlainGreeting = "EMBANK /1/plain-text\r\n\r\n";
inline constexpr std::string_view kTlsGreeting = "EMBANK /1/tls-follow\r\n\r\n";
static_assert(kPlainGreeting.size() == 24 && kTlsGreeting.size() == 24);

// A connection that has been silent for this long goes to gRPC, whose server may have to speak
// first.
inline constexpr absl::Duration kPatienceForAGreeting = absl::Seconds(1);

inline std::string_view Greeting(bool tls) { return tls ? kTlsGreeting : kPlainGreeting; }

struct RequestHead {
  uint32_t message_bytes = 0;
  uint32_t reply_bytes = 0;  // Roughly. The shard keeps that much memory for the reply.
  uint16_t path_bytes = 0;
  uint16_t authorization_bytes = 0;
};
static_assert(sizeof(RequestHead) == 12);

inline constexpr uint16_t kMostTextBytes = 2048;  // Of a path, and of an authorization.

struct ReplyHead {
  uint32_t body_bytes = 0;
  uint32_t code = 0;  // A gRPC status code.
};
static_assert(sizeof(ReplyHead) == 8);

}  // namespace embank::wire::tcp
