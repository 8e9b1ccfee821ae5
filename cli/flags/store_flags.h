// How a cluster with two copies finds its catalog.
#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "common/base/address.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/store/etcd_store.h"

namespace embank::cli {

struct StoreFlags {
  std::string etcd;
  std::string name;
  std::string ca;
  std::string certificate;
  std::string key;
};

inline absl::StatusOr<std::unique_ptr<CatalogStore>> OpenStore(const StoreFlags& flags) {
  EtcdOptions options{SplitAddresses(flags.etcd), flags.name, flags.ca, flags.certificate,
                      flags.key};
  if (options.endpoints.empty() || flags.name.empty())
    return absl::InvalidArgumentError("two copies need --etcd HOST:PORT,... and --name CLUSTER");
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_.", c);
  };
  if (flags.name.size() > 128 || !std::ranges::all_of(flags.name, is_plain)) {
    return absl::InvalidArgumentError(
        "--name: " + Quote(flags.name) +
        " is not up to 128 letters, digits, dots, dashes and underscores");
  }
  for (const std::string& endpoint : options.endpoints) {
    if (absl::StrContains(endpoint, "://"))
      return absl::InvalidArgumentError("--etcd: write " + Quote(endpoint) +
                                        " as HOST:PORT, and give --etcd-ca for TLS");
    if (!absl::StartsWith(endpoint, "unix:/"))
      EMBANK_RETURN_IF_ERROR(About("--etcd", ValidateShardAddress(endpoint)));
  }
  return OpenEtcd(std::move(options));
}

}  // namespace embank::cli
