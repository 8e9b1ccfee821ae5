#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "server/storage/key_map.h"
#include "server/storage/record_pool.h"
#include "server/storage/row_bound.h"
#include "server/storage/row_index.h"

namespace embank {

// The records of a growing table's partitions on one shard, found through a hash map for each. An
// ID has a record only once it has been written.
class GrowingIndex final : public RowIndex {
 public:
  // Two indexes with the same `salt` list a partition's keys in the same order.
  GrowingIndex(uint32_t partitions, uint64_t salt, RowShares shares, const RecordFormat& format,
               const TableMemory& memory, Reservation& reservation);

  static uint64_t SaltOf(uint32_t partition, uint64_t salt) { return SplitMix64(salt + partition); }

  int64_t size() const override { return size_; }
  void SetCounted(uint32_t partition, bool counted) override;

  size_t Find(Keys keys, std::span<std::byte*> records) const override;
  size_t FindForWrite(Keys keys, int64_t step, std::span<std::byte*> records) override;
  std::optional<uint64_t> List(uint32_t partition, uint64_t cursor, size_t most,
                               RowList& rows) const override;

  uint64_t last_position() const override { return UINT64_MAX; }
  void Positions(Keys keys, std::span<uint64_t> positions) const override;
  void ListRange(uint32_t partition, PositionRange range, RowList& rows) const override;

  std::vector<uint32_t> Steps(Keys keys) const override;
  void RestoreSteps(Keys keys, InRows whole_records) override;

  bool can_add_rows() const override { return true; }
  absl::StatusOr<std::unique_ptr<NewRows>> Reserve(std::vector<uint32_t> partitions) override;
  absl::StatusOr<size_t> ExpectKeys(uint32_t partition, size_t rows, bool tight) override;
  absl::Status ExpectRecords(size_t count) override { return pool_.Expect(count); }
  void Remove(Keys keys, std::span<uint8_t> removed) override;
  std::vector<int64_t> FindIdle(uint32_t partition, int64_t step, int64_t idle_steps,
                                std::optional<uint64_t>& cursor) const override;
  bool Compact(uint32_t partition, size_t& cursor) override;

  size_t Displace(const Arrivals& arrivals, absl::FunctionRef<bool(Keys)> leave) override;
  int64_t displaced(uint32_t partition) const override {
    return bound_ ? bound_->removed(partition) : 0;
  }

  Parcel OpeningParcel(uint32_t partition) const override;
  bool Accepts(uint32_t partition, const Parcel& parcel) const override;
  absl::Status Import(uint32_t partition, const Parcel& parcel, FairSharedMutex& mutex) override;
  void Discard(uint32_t partition, FairSharedMutex& mutex) override;

 private:
  class SpareRecords;

  template <typename Visit>
  void Probe(Keys keys, Visit visit) const;
  // Returns the number of its record, which the caller gives back, or 0 if it was not there.
  uint32_t RemoveKey(uint32_t partition, int64_t id);
  void Append(const KeyMap::Entry& entry, RowList& rows) const;
  void SetStep(uint32_t partition, KeyMap::Entry& entry, uint32_t step);
  uint32_t StepOf(const std::byte* whole_record) const;

  // The keys that a partition's map has, and those that it has promised to take.
  size_t PlacesTaken(uint32_t partition) const {
    return maps_[partition].size() + promised_[partition];
  }
  absl::Status Resize(KeyMap& map, size_t keys);
  KeyMap Replace(uint32_t partition, uint64_t salt);  // By an empty map. Returns the old one.
  // Gives back the records and the memory of a map that is no longer in use. It needs no lock.
  void Free(const KeyMap& map);
  void Count(uint32_t partition, int64_t rows) {
    if (counted_[partition] != 0) size_.fetch_add(rows, std::memory_order_relaxed);
  }

  const RecordFormat format_;
  const TableMemory memory_;
  Reservation& reservation_;
  RecordPool pool_;
  std::vector<KeyMap> maps_;                   // By partition, as are the next two.
  std::vector<std::atomic<size_t>> promised_;  // The places of each map that Reserve has set aside.
  std::vector<uint8_t> counted_;
  std::optional<RowBound> bound_;             // With max_rows.
  std::atomic<int64_t> unchecked_bytes_ = 0;  // Taken since the machine was asked what it has left.
  std::atomic<int64_t> size_ = 0;
};

}  // namespace embank
