#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/time/time.h>

namespace embank::test {

inline constexpr char kUsage[] = R"(usage: chaos [--FLAG VALUE]...
  --seconds 10       how long, at least
  --seed N           by default a random one; it fixes each thread's choices, but not their timing
  --rows 4096        of each shared table
  --partitions 16
  --rest-ms 2        between a trainer's steps
  --shard PROGRAM    by default the embank beside this program
  --hosts LIST       NAMESPACE=IP,...: a shard in each of these network namespaces, without proxies
  --verbose 1        logs each event, and lets the shards log
  --replicas 1       with 2 it also kills shards, and compares the two copies at the end
with --replicas 2:
  --lease 2s
  --zones N          shards in one zone share memory; by default the seed picks from 1 to all
  --fault-lock FILE  it kills a shard only while it has this file's flock
)";

// No fault lasts nearly as long, so a client with this timeout must never see an error.
inline constexpr absl::Duration kPatience = absl::Seconds(60);

struct Flags {
  int64_t seconds = 10;
  int64_t seed = 0;
  int64_t rows = 4096;
  int64_t partitions = 16;
  int64_t rest_ms = 2;
  int64_t verbose = 0;
  std::string shard;
  std::vector<std::string> hosts = std::vector<std::string>(5);  // An empty one is on loopback.
  int64_t replicas = 1;
  absl::Duration lease = absl::Seconds(2);
  int64_t zones = 0;
  std::string fault_lock;
};

// Nothing if they are not as kUsage says.
std::optional<Flags> ParseFlags(const std::vector<std::string>& words);

}  // namespace embank::test
