#include "common/net/tls.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <new>

#include <absl/strings/str_cat.h>

#include "common/net/openssl.h"

namespace embank::wire {
namespace {

constexpr int kMoreFollowsFlag = 1 << 20;  // Among a BIO's own flags, which leave it free.

int SocketOf(BIO* bio) { return static_cast<int>(reinterpret_cast<intptr_t>(BIO_get_data(bio))); }

int Retriable(BIO* bio, ssize_t result, int direction) {
  BIO_clear_retry_flags(bio);
  if (result < 0 && (errno == EAGAIN || errno == EINTR))
    BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
  return static_cast<int>(result);
}

// OpenSSL's own socket BIO can raise SIGPIPE, and sends each record in a packet of its own.
BIO_METHOD* MakeSocketMethod() {
  BIO_METHOD* const method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "embank");
  if (method == nullptr) throw std::bad_alloc();
  BIO_meth_set_read(method, [](BIO* bio, char* data, int size) {
    return Retriable(bio, recv(SocketOf(bio), data, size, MSG_DONTWAIT), BIO_FLAGS_READ);
  });
  BIO_meth_set_write(method, [](BIO* bio, const char* data, int size) {
    const int more = BIO_test_flags(bio, kMoreFollowsFlag) != 0 ? MSG_MORE : 0;
    return Retriable(bio, send(SocketOf(bio), data, size, MSG_DONTWAIT | MSG_NOSIGNAL | more),
                     BIO_FLAGS_WRITE);
  });
  BIO_meth_set_ctrl(method, [](BIO* /*bio*/, int command, auto /*number*/, void* /*pointer*/) {
    return static_cast<decltype(BIO_ctrl(nullptr, 0, 0, nullptr))>(command == BIO_CTRL_FLUSH);
  });
  return method;
}

}  // namespace

void FreeTlsSession::operator()(ssl_st* session) const { SSL_free(session); }

TlsContext::TlsContext(ssl_ctx_st* context) : context_(context, SSL_CTX_free) {
  if (context == nullptr) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(
      context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  SSL_CTX_set_num_tickets(context, 0);  // An idle connection is to be silent.
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, 64 << 10);
}

TlsContext TlsContext::ForClient(const std::string& trusted_pem) {
  const openssl::ForgetErrors forget;
  TlsContext made(SSL_CTX_new(TLS_client_method()));
  SSL_CTX_set_verify(made.context_.get(), SSL_VERIFY_PEER, nullptr);
  for (const auto& certificate : openssl::Certificates(trusted_pem))
    X509_STORE_add_cert(SSL_CTX_get_cert_store(made.context_.get()), certificate.get());
  return made;
}

absl::StatusOr<TlsContext> TlsContext::ForShard(const std::string& certificate_pem,
                                                const std::string& key_pem) {
  const openssl::ForgetErrors forget;
  TlsContext made(SSL_CTX_new(TLS_server_method()));
  SSL_CTX* const context = made.context_.get();
  const auto chain = openssl::Certificates(certificate_pem);
  const openssl::Owned<EVP_PKEY, EVP_PKEY_free> key(PEM_read_bio_PrivateKey(
      openssl::Reader(key_pem).get(), nullptr, openssl::NoPassword, nullptr));
  bool usable = !chain.empty() && key && SSL_CTX_use_certificate(context, chain[0].get()) == 1 &&
                SSL_CTX_use_PrivateKey(context, key.get()) == 1;
  for (size_t i = 1; usable && i < chain.size(); ++i)
    usable = SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  if (usable) return made;
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use the certificate: ", reason != nullptr ? reason : "it is not PEM"));
}

TlsSession TlsContext::NewSession(int socket) const {
  static BIO_METHOD* const method = MakeSocketMethod();
  TlsSession session(SSL_new(context_.get()));
  BIO* const bio = session ? BIO_new(method) : nullptr;
  if (bio == nullptr) throw std::bad_alloc();
  BIO_set_data(bio,
               reinterpret_cast<void*>(intptr_t{socket}));  // NOLINT(performance-no-int-to-ptr)
  BIO_set_init(bio, 1);
  SSL_set_bio(session.get(), bio, bio);
  return session;
}

TlsSession TlsContext::Connect(int socket, const std::string& host) const {
  const openssl::ForgetErrors forget;
  TlsSession session = NewSession(socket);
  SSL_set_connect_state(session.get());
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session.get()), host.c_str()) != 1) {
    if (SSL_set1_host(session.get(), host.c_str()) != 1) throw std::bad_alloc();
    SSL_set_tlsext_host_name(session.get(), host.c_str());
  }
  return session;
}

TlsSession TlsContext::Accept(int socket) const {
  TlsSession session = NewSession(socket);
  SSL_set_accept_state(session.get());
  return session;
}

void SetMoreFollows(ssl_st& session, bool more) {
  (more ? BIO_set_flags : BIO_clear_flags)(SSL_get_wbio(&session), kMoreFollowsFlag);
}

absl::Status VerdictOnCertificate(ssl_st& session) {
  const auto result = SSL_get_verify_result(&session);
  if (result == X509_V_OK) return absl::OkStatus();
  if (result == X509_V_ERR_HOSTNAME_MISMATCH || result == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    X509_VERIFY_PARAM* const wanted = SSL_get0_param(&session);
    char* const address = X509_VERIFY_PARAM_get1_ip_asc(wanted);
    const std::string host = address != nullptr ? address : X509_VERIFY_PARAM_get0_host(wanted, 0);
    OPENSSL_free(address);
    ERR_clear_error();
    return absl::UnauthenticatedError(absl::StrCat("its certificate does not name ", host,
                                                   "; call it by a name that the certificate has"));
  }
  const bool dated =
      result == X509_V_ERR_CERT_HAS_EXPIRED || result == X509_V_ERR_CERT_NOT_YET_VALID;
  return absl::UnauthenticatedError(
      absl::StrCat("its certificate is not trusted (", X509_verify_cert_error_string(result), "); ",
                   dated ? "renew it, or check the clock" : "check --tls-ca or EMBANK_TLS_CA"));
}

absl::Status TlsMismatch(bool client_wants_tls) {
  return absl::UnauthenticatedError(
      client_wants_tls
          ? "it does not use TLS; start it with --tls-cert, or leave out --tls-ca and EMBANK_TLS_CA"
          : "it uses TLS; name its authority's certificate in --tls-ca or EMBANK_TLS_CA");
}

}  // namespace embank::wire
