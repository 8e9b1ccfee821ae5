// Writes a checked write down as entries, which have all that its result depends on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model/partition_set.h"
#include "common/transport/endpoint.h"
#include "server/cluster/holdings.h"
#include "server/failover/entry_log.h"
#include "server/writes/change.h"

namespace embank {

// One change of a write, without the partitions that have had it.
struct EntryItem {
  const StoredTable* table;
  ChangeFacts facts;
  PartitionSet partitions;
};

struct WrittenEntry {
  wire::Message message;
  std::shared_ptr<wire::Channel> shortcut;  // To the endpoint that it was written for.
  std::byte* places = nullptr;              // In the message. They must be filled in.
};

// Cuts `partitions`, which are ascending, into runs whose rows fit in one entry each.
absl::StatusOr<std::vector<std::vector<uint32_t>>> CutIntoEntries(std::span<const EntryItem> items,
                                                                  std::vector<uint32_t> partitions);

// The entry for `partitions`. It is in shared memory if `to`, which may be null, has that. It
// fails if its reader would refuse it, because that would hold up all later entries.
absl::StatusOr<WrittenEntry> WriteEntry(const Holdings& holdings, std::span<const EntryItem> items,
                                        std::span<const uint32_t> partitions,
                                        const wire::Endpoint* to);

}  // namespace embank
