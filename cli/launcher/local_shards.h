#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/credentials.h>

#include "cli/flags/shard_flags.h"
#include "cli/launcher/process.h"
#include "server/store/local_store.h"

namespace embank::cli {

// Shards on this machine, each a child process on a free port, formed into one cluster.
class LocalShards {
 public:
  static absl::StatusOr<LocalShards> Start(int count, const ShardFlags& flags);

  LocalShards(LocalShards&&) = default;
  ~LocalShards();  // Stops them.

  const Credentials& credentials() const { return credentials_; }

  // In the same order.
  const std::vector<std::string>& addresses() const { return addresses_; }
  std::vector<Process>& processes() { return processes_; }

 private:
  LocalShards() = default;

  Credentials credentials_;
  std::unique_ptr<LocalStore> store_;  // With two copies.
  std::vector<std::string> addresses_;
  std::vector<Process> processes_;
};

}  // namespace embank::cli
