// The subcommands. Each prints its results to stdout and returns its exit status, or an error for
// main to print. INVALID_ARGUMENT means wrong usage.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace embank::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kWrongUsage = 2;

// The flags that `local` hands on to `serve`. Empty or 0 stands for the default.
struct ShardFlags {
  std::string device = "cpu";
  std::string memory_limit;
  int64_t partitions = 0;
  std::string simd;
};

// Checks the flags, and returns the memory limit in bytes for each of `shards` shards that share
// this machine.
absl::StatusOr<int64_t> CheckShardFlags(const ShardFlags& flags, int shards);

struct ServeFlags {
  std::string listen = "127.0.0.1:7070";
  std::string advertise;
  bool insecure = false;
  bool quiet = false;
  ShardFlags shard;
};
absl::StatusOr<int> Serve(const ServeFlags& flags);

struct LocalFlags {
  int shards = 0;
  int parent = 0;
  bool json = false;
  ShardFlags shard;
  std::vector<std::string> command;
};
absl::StatusOr<int> Local(const LocalFlags& flags);

struct StatusFlags {
  std::string cluster;
  bool wait = false;
  std::optional<double> timeout_seconds;
  bool json = false;
};
absl::StatusOr<int> Status(const StatusFlags& flags);

struct BenchFlags {
  std::string cluster;
  int shards = 2;
  int64_t rows = 8'000'000;
  int64_t dim = 64;
  int64_t batch = 16'384;
  int64_t steps = 100;
  double compute_ms = 0;
  std::string transport = "auto";
  bool json = false;
};
absl::StatusOr<int> Bench(const BenchFlags& flags);

}  // namespace embank::cli
