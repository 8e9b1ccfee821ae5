#pragma once

#include <cstdint>
#include <filesystem>

#include <absl/status/statusor.h>

namespace embank {

struct HostMemory {
  int64_t total = 0;      // The machine's memory, or the tightest cgroup limit if that is lower.
  int64_t available = 0;  // What can be taken right now, counting page cache as free.
  int64_t machine = 0;    // Whatever the cgroup allows.
};

// Reads proc/ and sys/fs/cgroup/ under `root`. Knows cgroups of version 1 and 2.
absl::StatusOr<HostMemory> ReadHostMemory(const std::filesystem::path& root = "/");

// The memory limit for each of `shards` shards that have `total` bytes among them. It leaves room
// for the system, and for requests, which gRPC allocates before any budget sees them.
int64_t DefaultMemoryLimit(int64_t total, int shards);

}  // namespace embank
