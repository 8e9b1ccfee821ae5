#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model/partitioner.h"
#include "server/storage/row_index.h"
#include "server/storage/table_memory.h"

namespace embank {

// The records of a dense table's partitions on one shard, found by arithmetic. Every ID has one,
// and nothing notes when it was written.
//
// Partitions lie end to end in blocks, because an allocation for each would waste up to a huge
// page, or go without one, per partition. On the host a block can have holes, so it is as large as
// can be. A GPU frees only whole blocks, so there they are small enough to be copied when one
// leaves.
class DenseIndex final : public RowIndex {
 public:
  // Takes the memory for `partitions` of a table of `rows` rows, or fails with RESOURCE_EXHAUSTED.
  // The records are not initialized.
  static absl::StatusOr<std::unique_ptr<RowIndex>> Allocate(Partitioner partitioner, int64_t rows,
                                                            std::span<const uint32_t> partitions,
                                                            const RecordFormat& format,
                                                            const TableMemory& memory,
                                                            Reservation& reservation);

  int64_t size() const override { return size_; }
  void SetCounted(uint32_t partition, bool counted) override;

  size_t Find(Keys keys, std::span<std::byte*> records) const override;
  const std::byte* FixedRecord(uint32_t partition, int64_t id) const override;
  size_t FindForWrite(Keys keys, int64_t /*step*/, std::span<std::byte*> records) override {
    return Find(keys, records);
  }
  std::optional<uint64_t> List(uint32_t partition, uint64_t cursor, size_t most,
                               RowList& rows) const override;

  uint64_t last_position() const override { return partitioner_.Slot(rows_); }
  void Positions(Keys keys, std::span<uint64_t> positions) const override;
  void ListRange(uint32_t partition, PositionRange range, RowList& rows) const override;

  std::vector<uint32_t> Steps(Keys /*keys*/) const override { return {}; }
  void RestoreSteps(Keys /*keys*/, InRows /*whole_records*/) override {}

  bool can_add_rows() const override { return false; }
  absl::StatusOr<std::unique_ptr<NewRows>> Reserve(std::vector<uint32_t> /*partitions*/) override {
    return absl::InternalError("a dense table has all its rows already");
  }
  absl::StatusOr<size_t> ExpectKeys(uint32_t /*partition*/, size_t /*rows*/,
                                    bool /*tight*/) override {
    return 0;
  }
  absl::Status ExpectRecords(size_t /*count*/) override { return absl::OkStatus(); }
  void Remove(Keys /*keys*/, std::span<uint8_t> /*removed*/) override {}
  std::vector<int64_t> FindIdle(uint32_t /*partition*/, int64_t /*step*/, int64_t /*idle_steps*/,
                                std::optional<uint64_t>& cursor) const override {
    cursor.reset();
    return {};
  }
  bool Compact(uint32_t /*partition*/, size_t& /*cursor*/) override { return false; }

  Parcel OpeningParcel(uint32_t /*partition*/) const override { return {.opens = true}; }
  bool Accepts(uint32_t partition, const Parcel& parcel) const override {
    return parcel.opens || Has(partition);
  }
  absl::Status Import(uint32_t partition, const Parcel& parcel, FairSharedMutex& mutex) override;
  void Discard(uint32_t partition, FairSharedMutex& mutex) override;

 private:
  DenseIndex(Partitioner partitioner, int64_t rows, const RecordFormat& format, TableMemory memory,
             Reservation& reservation);

  bool Has(uint32_t partition) const { return blocks_[partition] != nullptr; }
  int64_t RowsIn(uint32_t partition) const { return partitioner_.RowsIn(partition, rows_); }
  int64_t BytesOf(uint32_t partition) const {
    return RowsIn(partition) * static_cast<int64_t>(format_.record_bytes);
  }
  std::byte* Record(uint32_t partition, uint64_t slot) const {
    return starts_[partition] + slot * format_.record_bytes;
  }

  absl::Status AddBlocks(std::span<const uint32_t> partitions);
  absl::Status AddBlock(std::span<const uint32_t> partitions);
  // On a GPU this moves the records of the block's other partitions.
  void RemoveFromBlock(uint32_t partition);
  void Copy(std::byte* from, std::byte* to, size_t count);

  const Partitioner partitioner_;
  const int64_t rows_;
  const RecordFormat format_;
  const TableMemory memory_;
  Reservation& reservation_;
  std::vector<std::shared_ptr<Device::Memory>> blocks_;  // By partition, as is the next.
  std::vector<std::byte*> starts_;
  std::atomic<int64_t> size_ = 0;
};

}  // namespace embank
