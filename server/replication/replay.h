// Applies an entry to a shard's tables. A primary does it just as its followers do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/wire/message.h"
#include "embank/v1/shard.pb.h"
#include "server/cluster/holdings.h"
#include "server/failover/entry_log.h"
#include "server/writes/change.h"

namespace embank {

inline constexpr int64_t kMostEntryStep = int64_t{1} << 62;

// Of each row that a change of this kind brings.
size_t EntryRowBytes(ChangeKind kind, const TableSpec& spec);

// An entry as it is read, trusting nothing in it. It points into its message.
class EntryReader {
 public:
  static absl::StatusOr<std::unique_ptr<EntryReader>> Open(const wire::Message& message);

  uint64_t tables_version() const { return header_.tables_version(); }
  std::span<const failover::Place> places() const { return places_; }

  // Finds and checks each item's rows. It passes over those for tables that are gone.
  absl::Status ReadItems(const Holdings& holdings);

  // Once, to those of its places. It throws std::bad_alloc if the machine has no memory.
  void Apply(std::span<const uint32_t> partitions, bool is_primary);

 private:
  struct Item {
    const v1::Entry::Item* proto;
    std::shared_ptr<StoredTable> table;
    std::vector<int64_t> ids;
    // The rest are as in RowBatch.
    std::vector<const std::byte*> rows = {};
    std::vector<uint32_t> starts = {};
    std::vector<float> scales = {};
  };

  static absl::Status ReadRows(Item& item);
  static void ApplyItem(Item& item, const PartitionSet& partitions, bool is_primary);

  v1::Entry header_;
  wire::Arrays arrays_;
  std::vector<failover::Place> places_;
  std::vector<Item> items_;
  size_t row_bytes_ = 0;
};

}  // namespace embank
