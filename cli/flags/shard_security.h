// The flags that protect a shard.
#pragma once

#include <absl/status/statusor.h>

#include "cli/flags/serve_flags.h"
#include "server/net/listener.h"
#include "server/process/shard_process.h"

namespace embank::cli {

// Reads the flags' files. Refuses to leave a shard open to the network, unless it is told to.
absl::StatusOr<ShardSecurity> ReadShardSecurity(const ServeFlags& flags,
                                                const ListenAddress& listen);

}  // namespace embank::cli
