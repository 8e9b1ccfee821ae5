#include "common/net/tls_diagnosis.h"

#include <netdb.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include <absl/strings/str_cat.h>

#include "common/base/address.h"
#include "common/base/descriptor.h"
#include "common/net/openssl.h"
#include "common/net/tls.h"
#include "common/threads/deadline.h"

namespace embank::wire {
namespace {

constexpr char kTlsHandshakeRecord = 22;
constexpr char kHttp2SettingsFrame = 4;

Descriptor Dial(const HostPort& address, Deadline deadline) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &found) != 0)
    return Descriptor();
  const openssl::Owned<addrinfo, freeaddrinfo> list(found);
  for (; found != nullptr; found = found->ai_next) {
    Descriptor socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval wait = absl::ToTimeval(Until(deadline) / 2 + absl::Milliseconds(1));
    if (socket && setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof(wait)) == 0 &&
        connect(socket.get(), found->ai_addr, found->ai_addrlen) == 0)
      return socket;
  }
  return Descriptor();
}

// Empty if nothing comes.
std::string Receive(const Descriptor& socket, Deadline deadline) {
  pollfd wanted{socket.get(), POLLIN, 0};
  const timespec wait = absl::ToTimespec(Until(deadline));
  if (ppoll(&wanted, 1, &wait, nullptr) != 1) return "";
  std::string bytes(16 << 10, 0);
  bytes.resize(std::max<ssize_t>(recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), 0));
  return bytes;
}

// The client's side, in memory: OpenSSL's own writes to a socket could raise SIGPIPE.
class Handshake {
 public:
  Handshake(const std::string& host, const std::string& trusted_pem) {
    for (const auto& certificate : openssl::Certificates(trusted_pem))
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context_.get()), certificate.get());
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_alpn_protos(ssl_.get(), reinterpret_cast<const unsigned char*>("\2h2"), 3);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl_.get()), host.c_str()) != 1) {
      SSL_set1_host(ssl_.get(), host.c_str());
      SSL_set_tlsext_host_name(ssl_.get(), host.c_str());
    }
  }

  // Takes what the shard sent, and sends the answer. Whether it needs more.
  bool Advance(const std::string& received, const Descriptor& socket) {
    BIO_write(SSL_get_rbio(ssl_.get()), received.data(), static_cast<int>(received.size()));
    ERR_clear_error();
    const bool unfinished =
        SSL_get_error(ssl_.get(), SSL_connect(ssl_.get())) == SSL_ERROR_WANT_READ;
    std::array<char, 4096> bytes{};
    for (int size = 0; (size = BIO_read(SSL_get_wbio(ssl_.get()), bytes.data(), bytes.size())) > 0;)
      send(socket.get(), bytes.data(), size, MSG_NOSIGNAL);
    return unfinished;
  }

  absl::Status Verdict() const { return VerdictOnCertificate(*ssl_); }

 private:
  const openssl::Owned<SSL_CTX, SSL_CTX_free> context_{SSL_CTX_new(TLS_client_method())};
  const openssl::Owned<SSL, SSL_free> ssl_{SSL_new(context_.get())};
};

}  // namespace

absl::Status DiagnoseTls(const std::string& address, const Security& security,
                         absl::Duration timeout) {
  const openssl::ForgetErrors forget;
  const Deadline deadline = After(timeout);
  const HostPort place = *ParseHostPort(address);
  const Descriptor socket = Dial(place, deadline);
  if (!socket) return absl::OkStatus();
  const std::shared_ptr<const Trust> trust = security.trust.Get();
  const bool wants_tls = !trust->pem.empty();

  // Without TLS the shard speaks first.
  std::string received = Receive(socket, After(timeout / 8));
  Handshake handshake(place.host, trust->pem);
  if (received.empty()) {
    handshake.Advance("", socket);
    received = Receive(socket, deadline);
  }
  if (received.size() < 4) return absl::OkStatus();
  if (wants_tls && received[0] == 0 && received[3] == kHttp2SettingsFrame)
    return TlsMismatch(wants_tls);
  if (received[0] != kTlsHandshakeRecord) return absl::OkStatus();
  if (!wants_tls) return TlsMismatch(wants_tls);
  while (!received.empty() && handshake.Advance(received, socket))
    received = Receive(socket, deadline);
  return handshake.Verdict();
}

}  // namespace embank::wire
