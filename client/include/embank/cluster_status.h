// What `embank status` reports.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <embank/credentials.h>
#include <embank/table_spec.h>

namespace embank {

enum class ShardState {
  kReady,        // Serving its partitions.
  kBlank,        // Running, but in no cluster.
  kForming,      // Joining a cluster right now.
  kRestoring,    // In a restore that is under way, or was cut short.
  kLost,         // A member that lost its rows: it restarted, or its GPU failed.
  kUnreachable,  // Not answering.
  kForeign,      // In another cluster than the first address that is in one.
};

// "ready", "blank" and so on.
std::string ToString(ShardState state);

// One table on one shard.
struct TableShare {
  std::string name;
  int64_t stored_rows = 0;
  int64_t memory_used = 0;
};

struct ShardStatus {
  std::string address;
  ShardState state = ShardState::kUnreachable;
  std::string problem;     // In words, if it is lost, unreachable or foreign.
  int64_t partitions = 0;  // Those that the layout gives it.

  // Empty or 0 if it is unreachable.
  std::string device;
  std::string simd;
  int64_t memory_used = 0;
  int64_t memory_limit = 0;
  std::vector<TableShare> tables;  // In order of name.
  int64_t waiting_bytes = 0;       // Of gradients that wait for their group's other ranks.
  int64_t backups = 0;             // Partitions of which the cluster gives it the second copy.
  bool coordinator = false;
  std::string zone = {};  // With two copies.
  bool missing = false;   // The cluster has gone on without it, and takes it back when it can.
};

struct TableStatus {
  TableSpec spec;
  int64_t stored_rows = 0;  // On the shards that are ready, as are the next three.
  int64_t step = 0;
  int64_t memory_used = 0;
  int64_t removed_rows = 0;  // To stay within max_rows, since it was created or restored.
};

// A table that takes memory, but cannot be used yet.
struct UnfinishedTable {
  std::string name;
  bool restoring = false;  // Otherwise it is being imported. Either may have been cut short.
  int64_t memory_used = 0;
};

struct ClusterStatus {
  std::vector<ShardStatus> shards;  // The members, then any that are missing or were asked.
  std::vector<TableStatus> tables;  // In order of name.
  std::vector<UnfinishedTable> unfinished = {};  // In order of name.

  int64_t replicas = 1;  // Copies of each partition that it wants. The rest are for two.
  int64_t unprotected_partitions = 0;      // That lack two copies on shards that answer.
  int64_t failovers = 0;                   // Shards whose backups have had to take over.
  std::vector<std::string> problems = {};  // What keeps it from protecting itself, in words.
};

// Asks the shards at `addresses`, and the other members of their cluster, waiting at most `timeout`
// for each of the two groups. It changes nothing, and fails only if an address is malformed, or if
// the credentials suit no shard.
absl::StatusOr<ClusterStatus> GetClusterStatus(const std::vector<std::string>& addresses,
                                               absl::Duration timeout = absl::Seconds(2),
                                               const Credentials& credentials = {});

}  // namespace embank
