#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/base/thread_annotations.h>
#include <absl/status/status.h>

#include "common/base/pages.h"
#include "common/sizing/growth.h"
#include "common/threads/mutex.h"
#include "server/storage/table_memory.h"

namespace embank {

// The records of one growing table, in slabs that are taken as they are needed and given back when
// they are empty. A record is known by a number above 0. Thread-safe.
class RecordPool {
 public:
  // Throws std::bad_alloc.
  RecordPool(size_t record_bytes, TableMemory memory, Reservation& reservation);

  std::byte* Address(uint32_t number) const {
    const uint32_t index = number - 1;
    return starts_[index >> shift_] + (index & ((uint32_t{1} << shift_) - 1)) * record_bytes_;
  }

  // Appends the `count` lowest free numbers to `numbers`, or none of them and fails with
  // RESOURCE_EXHAUSTED. The records are not initialized.
  absl::Status Take(size_t count, std::vector<uint32_t>& numbers);

  // Takes the memory for `count` more records.
  absl::Status Expect(size_t count);

  void Give(std::span<const uint32_t> numbers);

  // If all records had the lowest numbers possible, none would be in a slab beyond this number.
  uint32_t PackedLimit();

  // As Take, but only as many as are free up to `limit` without a new slab.
  void TakeUpTo(uint32_t limit, size_t count, std::vector<uint32_t>& numbers);

 private:
  struct Slab {
    Device::Memory memory;
    std::vector<uint64_t> taken;  // A bit for each record.
    size_t records = 0;           // 0 if it has no memory.
    size_t used = 0;
    size_t first_free_word = 0;  // None before it has a free record.
  };

  absl::Status MakeRoom(size_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AddSlabs(std::span<const size_t> indexes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeFromSlabs(size_t slab_limit, size_t count, std::vector<uint32_t>& numbers)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FreeSlab(size_t index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const TableMemory memory_;
  Reservation& reservation_;
  const size_t record_bytes_;
  const SlabShape shape_;
  const int shift_;
  size_t most_slabs_;
  // Each slab's address. It never moves, so Address needs no lock.
  Pages starts_memory_;
  std::byte** starts_;

  Mutex mutex_;
  std::vector<Slab> slabs_ ABSL_GUARDED_BY(mutex_);
  size_t first_open_ ABSL_GUARDED_BY(mutex_) = 0;  // No slab before it has a free record.
  size_t capacity_ ABSL_GUARDED_BY(mutex_) = 0;    // In records, as is the next.
  size_t used_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace embank
