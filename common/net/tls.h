// TLS for the TCP transport.
#pragma once

#include <memory>
#include <string>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

struct ssl_ctx_st;
struct ssl_st;

namespace embank::wire {

struct FreeTlsSession {
  void operator()(ssl_st* session) const;
};
using TlsSession = std::unique_ptr<ssl_st, FreeTlsSession>;

// What all of one side's sessions share. Cheap to copy, and thread-safe. Its calls may throw
// std::bad_alloc.
class TlsContext {
 public:
  static TlsContext ForClient(const std::string& trusted_pem);
  static absl::StatusOr<TlsContext> ForShard(const std::string& certificate_pem,
                                             const std::string& key_pem);

  // Neither takes over the socket. The shard's certificate must name `host`.
  TlsSession Connect(int socket, const std::string& host) const;
  TlsSession Accept(int socket) const;

 private:
  explicit TlsContext(ssl_ctx_st* context);

  TlsSession NewSession(int socket) const;

  std::shared_ptr<ssl_ctx_st> context_;
};

// Whether the kernel may hold back what the session writes next, until more comes.
void SetMoreFollows(ssl_st& session, bool more);

// UNAUTHENTICATED, with the cause, if a client's session has found the shard's certificate wrong.
absl::Status VerdictOnCertificate(ssl_st& session);

// The error of a client that wants TLS from a shard without, or the other way round.
absl::Status TlsMismatch(bool client_wants_tls);

}  // namespace embank::wire
