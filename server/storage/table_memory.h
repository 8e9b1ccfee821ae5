#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "server/kernels/device.h"
#include "server/storage/memory_budget.h"

namespace embank {

// How many more bytes the machine can give this process right now.
using AvailableMemory = std::function<int64_t()>;

// Where a shard's tables get their memory.
//
// The budget cannot know what other processes take, and Linux kills a process that touches memory
// it cannot supply. So whatever takes host memory asks what is available, and fails before that.
struct TableMemory {
  // Left free on the machine: what all threads may touch between two checks.
  static constexpr int64_t kSpareBytes = int64_t{64} << 20;

  // An entry may use them, because a shard that cannot apply one is lost.
  static int64_t Spare() { return Overdraft::IsAllowed() ? 0 : kSpareBytes; }

  Device& device;
  MemoryBudget& budget;
  AvailableMemory available_on_host;
  std::weak_ptr<Reservation> credit = {};  // For a table that is being restored.
};

}  // namespace embank
