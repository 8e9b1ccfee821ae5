#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "server/net/catalog_store.h"

namespace embank {

struct EtcdOptions {
  std::vector<std::string> endpoints;  // As gRPC takes them.
  std::string name;                    // The cluster's. Its keys begin with /embank/NAME/.
  // Files of PEM, which are read for each new connection. With the first it uses TLS.
  std::string ca = {};
  std::string certificate = {};
  std::string key = {};
};

// It stays with one endpoint until a call there fails. Fails if a file cannot be used.
absl::StatusOr<std::unique_ptr<CatalogStore>> OpenEtcd(EtcdOptions options);

}  // namespace embank
