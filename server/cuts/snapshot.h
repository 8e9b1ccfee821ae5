#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "server/cuts/changes.h"
#include "server/storage/record_pool.h"
#include "server/storage/stored_table.h"

namespace embank {

// Keeps a table readable as it was at one moment. Before a row first changes, its record is copied
// aside, or it is noted that it had none. That stops for rows that the reader has released. What is
// set aside is in host memory, and borrowed from the shard's budget. Thread-safe.
//
// Its reads need a pass through the gate, and partitions that are served.
class Snapshot final : public Preserver {
 public:
  // The gate must be closed. One that `is_live` sets nothing aside, so its rows read as they are.
  Snapshot(std::shared_ptr<StoredTable> table, const TableMemory& memory, bool is_live = false);
  ~Snapshot() override { table_->stripes().Remove(*this); }

  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  bool is_live() const { return is_live_; }

  // Fails for a partition that has come to the shard since.
  absl::Status CheckHas(uint32_t partition) const;

  // As StoredTable::ReadRecords.
  absl::Status ReadRecords(const Selection& selection, std::byte* out) const;

  // Appends up to `most` IDs of a partition from the position `cursor` on, and writes their whole
  // records to `out`. With `changes` it leaves out all others. If it is live, it can write only the
  // weights, as another type. Returns the next cursor, or nothing at the end.
  absl::StatusOr<std::optional<uint64_t>> List(uint32_t partition, uint64_t cursor, size_t most,
                                               const ChangesIn* changes, std::vector<int64_t>& ids,
                                               std::byte* out,
                                               std::optional<DType> weights_as = {}) const;

  // Drops those of a partition's IDs, from the index `first` on, that are stored now.
  void LeaveOutStored(uint32_t partition, size_t first, std::vector<int64_t>& ids) const;

  // A range that takes in an earlier one costs only as much as its new part.
  void Release(uint32_t partition, PositionRange range);

  // Whether any row has been written since the last call.
  bool TakeHadWrites() { return had_writes_.exchange(false); }

  absl::Status Preserve(Keys keys) override;

 private:
  struct Kept {
    uint32_t record;  // Its number in the pool, or 0 if the row was not stored.
    uint32_t step;
  };

  // A run of a partition's positions, which is released whole.
  struct Bucket {
    absl::flat_hash_map<int64_t, Kept> rows;
    bool released = false;
  };

  // One of its rows.
  struct Row {
    int64_t id;
    std::byte* record;
    uint32_t step;
    bool is_kept;  // Otherwise the record is on the device.
  };

  size_t BucketCount() const { return (last_position_ >> shift_) + 1; }
  PositionRange RangeOf(uint64_t bucket) const;

  // The rest need the lock of the partition's stripe.
  Bucket& BucketAt(uint32_t partition, uint64_t position);
  const Bucket* FindBucket(uint32_t partition,
                           uint64_t position) const;  // Null if it is untouched.
  std::vector<Row> RowsIn(uint32_t partition, PositionRange range, const ChangesIn* changes) const;
  std::vector<uint64_t> PositionsOf(uint32_t partition, const std::vector<int64_t>& ids) const;
  // Leaves the `most` rows with the lowest positions, and returns the lowest of the others.
  uint64_t KeepLowest(uint32_t partition, size_t most, std::vector<Row>& rows) const;
  void Copy(const std::vector<Row>& rows, std::byte* out) const;
  absl::Status CopyWeights(const std::vector<Row>& rows, DType dtype, std::byte* out) const;

  const std::shared_ptr<StoredTable> table_;
  const bool is_live_;
  const uint64_t last_position_;
  const int shift_;        // From a position to its bucket.
  std::vector<bool> had_;  // By partition.
  Reservation reservation_;
  RecordPool pool_;
  std::vector<std::vector<Bucket>> buckets_;  // By partition. Each is empty until it is touched.
  std::atomic<bool> had_writes_ = false;
};

}  // namespace embank
