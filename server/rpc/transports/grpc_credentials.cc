#include "server/rpc/transports/grpc_credentials.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>

#include "common/base/exhaustion.h"

namespace embank {

absl::StatusOr<std::unique_ptr<GrpcCredentials>> GrpcCredentials::Create(
    const wire::ShardIdentity& identity) {
  auto made = std::make_unique<GrpcCredentials>();
  if (!identity) {
    made->credentials_ = grpc::InsecureServerCredentials();
    return made;
  }
  const bool is_shown = made->Show(identity->Get());
  const std::string path = absl::StrCat("/proc/self/fd/", made->file_.get());
  if (!is_shown || access(path.c_str(), R_OK) != 0)
    return absl::ErrnoToStatus(errno, "cannot give gRPC the certificate through /proc");
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(path, path, 1));
  options.watch_identity_key_cert_pairs();
  options.set_cert_request_type(GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  made->credentials_ = grpc::experimental::TlsServerCredentials(options);
  made->renewing_.emplace(absl::Seconds(1), [self = made.get(), identity = *identity] {
    IgnoringExhaustion([&] {
      if (auto latest = identity.Get(); latest != self->shown_) self->Show(std::move(latest));
    });
  });
  return made;
}

// The key and the certificates share one file, which is swapped whole.
bool GrpcCredentials::Show(std::shared_ptr<const wire::TlsIdentity> identity) {
  const std::string text = absl::StrCat(identity->key, "\n", identity->certificate);
  Descriptor file(memfd_create("embank-identity", MFD_CLOEXEC));
  if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text)) return false;
  if (!file_) {
    file_ = std::move(file);
  } else if (dup3(file.get(), file_.get(), O_CLOEXEC) < 0) {
    return false;
  }
  shown_ = std::move(identity);
  return true;
}

}  // namespace embank
