// The flags that protect a shard.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "cli/commands/commands.h"
#include "common/net/security.h"
#include "server/net/listener.h"

namespace embank::cli {

// What the flags' files hold. Each is empty if its flag was not given.
struct ShardSecurity {
  std::string certificate;
  std::string key;
  std::string token;
  std::string read_token;
  wire::SharedSecurity toward_peers;
};

// Also refuses to leave a shard open to the network, unless it is told to.
absl::StatusOr<ShardSecurity> ReadShardSecurity(const ServeFlags& flags,
                                                const ListenAddress& listen);

}  // namespace embank::cli
