// The flags that `local` hands on to `serve`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/net/listener.h"

namespace embank::cli {

// The share of a GPU's memory that its shards may take by default. The rest is for their contexts.
inline constexpr double kDefaultGpuPercent = 90;

// Empty or 0 stands for the default.
struct ShardFlags {
  std::string device = "cpu";
  std::string memory_limit;
  int64_t partitions = 0;
  std::string simd;
  std::string token_file;
  std::string checkpoint;
  std::string dtype;
  int64_t replicas = 1;
  std::string lease;
};

// The index in "cuda:N", which is 0 for "cuda"; or nothing for "cpu".
absl::StatusOr<std::optional<int>> ParseDevice(const std::string& device);

absl::StatusOr<ListenAddress> ReadListenAddress(const char* flag, const std::string& text);

absl::StatusOr<absl::Duration> ReadLease(const ShardFlags& flags);

// Checks all but the device, and switches this process to the SIMD target.
absl::Status CheckShardFlags(const ShardFlags& flags);

// The memory limit for each of `shards` shards that share this machine's own memory.
absl::StatusOr<int64_t> HostMemoryLimit(const ShardFlags& flags, int shards);

}  // namespace embank::cli
