#pragma once

#include <memory>
#include <optional>

#include <absl/status/statusor.h>

#include "common/base/descriptor.h"
#include "common/net/security.h"
#include "common/threads/periodic.h"

namespace grpc {
class ServerCredentials;
}

namespace embank {

// Has gRPC show the shard's latest certificate.
//
// gRPC renews one only from files that it watches, and fails every handshake while the user's do
// not match. So it watches a file in memory, which gets only what has been checked.
class GrpcCredentials {
 public:
  static absl::StatusOr<std::unique_ptr<GrpcCredentials>> Create(
      const wire::ShardIdentity& identity);

  const std::shared_ptr<grpc::ServerCredentials>& get() const { return credentials_; }

 private:
  bool Show(std::shared_ptr<const wire::TlsIdentity> identity);

  Descriptor file_;
  std::shared_ptr<const wire::TlsIdentity> shown_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::optional<Periodic> renewing_;
};

}  // namespace embank
