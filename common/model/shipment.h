// A partition's rows and marks on their way to another shard, or to a shard's data directory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace embank {

// The last write of one writer to one partition.
struct Mark {
  uint64_t writer = 0;
  uint64_t sequence = 0;
  uint32_t removed = 0;  // The rows that it removed, so that a repeat gives the same answer.
  uint32_t begun = 0;    // As in WriteId.
};

// Some of one table's share of a partition.
struct Parcel {
  uint64_t table_id = 0;
  bool opens = false;         // It is the table's first.
  int64_t expected_rows = 0;  // If it opens a growing table, as is the salt of its hashes.
  uint64_t salt = 0;

  std::vector<int64_t> ids = {};               // Distinct.
  std::vector<const std::byte*> records = {};  // A whole one for each ID.
  size_t record_bytes = 0;
  std::shared_ptr<const void> owner = {};  // Keeps the records alive.

  std::vector<int64_t> removed_ids = {};
  std::vector<Mark> marks = {};
  int64_t step = 0;
  uint32_t forgotten = 0;             // As in Marks.
  bool has_unfenced_clients = false;  // As in StoredTable. A released shard may have had any.
  int64_t removed_rows = 0;           // So far, to stay within max_rows.
};

struct Shipment {
  uint64_t generation = 0;
  uint64_t move = 0;
  uint64_t sequence = 0;  // From 1.
  uint32_t partition = 0;
  std::vector<Parcel> parcels = {};
  bool completes = false;   // With this the receiver has all, unless more follows.
  uint64_t last_entry = 0;  // In a join, the number of the last entry that it then has.
};

}  // namespace embank
