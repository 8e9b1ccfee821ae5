// The life of a shard's process, from loading its rows to saving them.
#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/address.h"
#include "common/net/security.h"
#include "server/kernels/device.h"
#include "server/net/catalog_store.h"

namespace embank {

// Where a shard holds its rows, and how many bytes of them.
struct Storage {
  std::unique_ptr<Device> gpu;
  int64_t memory_limit = 0;

  Device& device() const { return gpu ? *gpu : HostDevice(); }
};

// Each is empty if the shard goes without.
struct ShardSecurity {
  wire::ShardIdentity identity;
  wire::Renewable<wire::Tokens> tokens;
  wire::Renewable<wire::Tokens> read_tokens;
  wire::SharedSecurity toward_peers;
};

struct ReplicationOptions {
  std::string name;  // The cluster's.
  std::string zone;  // By default the host's name.
  absl::Duration lease;
  std::shared_ptr<CatalogStore> store;
};

struct ShardProcessOptions {
  std::string version;

  // These two come from ResolveListenAddress.
  HostPort listen;
  std::optional<HostPort> metrics_listen;
  std::string advertised_address;
  ShardSecurity security;

  // It runs once the probes are answered, because opening a GPU can take long.
  std::function<absl::StatusOr<Storage>()> open_storage;
  uint32_t wanted_partitions = 0;
  absl::Duration mark_lifetime = absl::Hours(1);  // Of an idle writer.
  std::optional<ReplicationOptions> replication;  // With two copies.

  // At most one of the next two is given.
  std::string data_directory;
  std::string checkpoint;
  std::optional<DType> dtype;        // In which the checkpoint is served.
  std::vector<std::string> cluster;  // The addresses of all shards that serve the checkpoint.
};

// Runs a shard until one of `stop_signals` comes, which are from PrepareShardProcess. If it then
// cannot save its rows, it serves on until the next signal.
absl::Status RunShardProcess(const ShardProcessOptions& options, const sigset_t& stop_signals);

}  // namespace embank
