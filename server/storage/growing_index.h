#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "server/storage/key_map.h"
#include "server/storage/record_pool.h"

namespace embank {

// Keys with the partition of each.
struct Keys {
  std::span<const int64_t> ids;
  std::span<const uint32_t> partitions;
};

// The records of a growing table's partitions on one shard, found through a hash map for each.
// Callers hold the locks of the partitions that they name: shared for the const methods.
class GrowingIndex {
 public:
  // Records, and places in the maps, that are set aside for keys yet to be added. Those left over
  // go back on destruction.
  class Room {
   public:
    Room() = default;
    Room(Room&& other) noexcept = default;
    ~Room() {
      GiveUpPlaces();
      if (!numbers_.empty()) index_->pool_.Give(numbers_);
    }

   private:
    friend class GrowingIndex;
    void GiveUpPlaces();

    GrowingIndex* index_ = nullptr;
    std::vector<uint32_t> numbers_;
    std::vector<uint32_t> places_;  // The partition of each.
  };

  GrowingIndex(uint32_t partitions, const RecordFormat& format, const TableMemory& memory,
               Reservation& reservation);

  int64_t size() const { return size_; }  // Of the partitions that count.
  size_t SizeOf(uint32_t partition) const { return maps_[partition].size(); }
  uint64_t SaltOf(uint32_t partition) const { return maps_[partition].salt(); }

  // All count at first.
  void SetCounted(uint32_t partition, bool counted);

  // Readies an empty partition for `rows` keys from a map with this salt, which keeps the cursors
  // of scans good.
  absl::Status Open(uint32_t partition, uint64_t salt, size_t rows);

  // Empties a partition that does not count. The caller hands the result to Free, without the lock.
  KeyMap Detach(uint32_t partition);
  void Free(const KeyMap& detached);

  // When each of the keys, which are stored, was last written.
  std::vector<uint32_t> Steps(Keys keys) const;

  // Each key's record, or null.
  void Find(Keys keys, std::span<std::byte*> records) const;

  // Find, which also notes that the keys were written in `step`.
  void Touch(Keys keys, int64_t step, std::span<std::byte*> records);

  // Says when stored keys were last written, in the low bits of the step.
  void SetSteps(Keys keys, std::span<const uint32_t> steps);

  // Makes sure that keys in `partitions`, which are sorted, can be added while the caller
  // holds its locks. It changes no row.
  absl::Status MakeRoom(std::span<const uint32_t> partitions, Room& room);

  // The same, but other writers cannot take the room before its next MakeRoom.
  absl::Status Reserve(std::vector<uint32_t> partitions, Room& room);

  // Adds a key that there is room for, and returns its uninitialized record.
  std::byte* Add(uint32_t partition, int64_t id, int64_t step, Room& room);

  // Whether it was there.
  bool Remove(uint32_t partition, int64_t id);
  // Removes the rows last written `idle_steps` or more before `step`, and returns how many. It
  // first shows `before` each of their keys.
  size_t RemoveIdle(uint32_t partition, int64_t step, int64_t idle_steps,
                    absl::FunctionRef<void(int64_t)> before);

  // Moves a partition's records out of the last slabs, so that those can go back to the budget.
  // It does a little at a time from `cursor`, which starts at 0, and returns whether there is more.
  bool Pack(uint32_t partition, size_t& cursor);

  // Appends up to `most` keys, with their records and last steps, going on from `cursor`, which
  // starts at 0. Returns the next cursor, or nothing at the end.
  std::optional<uint64_t> Scan(uint32_t partition, uint64_t cursor, size_t most,
                               std::vector<int64_t>& ids, std::vector<std::byte*>& records,
                               std::vector<uint32_t>& steps) const;

 private:
  template <typename Visit>
  void Probe(Keys keys, Visit visit) const;
  size_t PlacesTaken(uint32_t partition) const {
    return maps_[partition].size() + reserved_[partition];
  }
  absl::Status Resize(KeyMap& map, size_t keys);
  void Count(uint32_t partition, int64_t rows) {
    if (counted_[partition] != 0) size_.fetch_add(rows, std::memory_order_relaxed);
  }

  const RecordFormat format_;
  const TableMemory memory_;
  Reservation& reservation_;
  RecordPool pool_;
  std::vector<KeyMap> maps_;                   // By partition.
  std::vector<std::atomic<size_t>> reserved_;  // The places of each map that Rooms hold.
  std::vector<uint8_t> counted_;
  std::atomic<int64_t> unchecked_bytes_ = 0;  // Taken since the machine was asked what it has left.
  std::atomic<int64_t> size_ = 0;
};

}  // namespace embank
