#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include <absl/container/flat_hash_map.h>

#include "common/threads/mutex.h"
#include "server/groups/rounds.h"
#include "server/storage/stored_table.h"

namespace embank {

using Tables = absl::flat_hash_map<uint64_t, std::shared_ptr<StoredTable>>;

struct MoveCounts {
  std::atomic<int64_t> sent = 0;
  std::atomic<int64_t> received = 0;
  std::atomic<int64_t> abandoned = 0;  // Of those that it was sending.
  std::atomic<int64_t> sent_bytes = 0;
};

// Where a shard's calls meet its moves.
struct Gate {
  // Calls on rows share it. A move takes it alone, for the instant in which it changes the
  // partitions that are served, so no call is ever half refused.
  FairSharedMutex lock;
  // What each write waits first, while a move cannot keep up with the writers.
  std::atomic<std::chrono::milliseconds> write_delay = std::chrono::milliseconds(0);
  Rounds rounds;
  MoveCounts moves;
};

}  // namespace embank
