#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "common/base/portable.h"

namespace embank {

// Maps an ID to a partition and to a slot within it, one to one. Each run of `partitions`
// consecutive IDs shares a slot and is rotated over the partitions by a hash of that slot, which
// spreads strided IDs as evenly as consecutive ones.
class Partitioner {
 public:
  // `partitions` is a power of two.
  explicit Partitioner(uint32_t partitions)
      : mask_(partitions - 1), shift_(std::countr_zero(partitions)) {}

  uint32_t partitions() const { return static_cast<uint32_t>(mask_ + 1); }

  uint64_t Slot(int64_t id) const { return static_cast<uint64_t>(id) >> shift_; }

  uint32_t Partition(int64_t id) const {
    return static_cast<uint32_t>((static_cast<uint64_t>(id) + SplitMix64(Slot(id))) & mask_);
  }

  int64_t Id(uint32_t partition, uint64_t slot) const {
    return static_cast<int64_t>(slot << shift_ | ((partition - SplitMix64(slot)) & mask_));
  }

  // How many of the IDs in [0, rows) fall in `partition`. They fill its first slots.
  int64_t RowsIn(uint32_t partition, int64_t rows) const {
    const uint64_t full_slots = Slot(rows);
    return static_cast<int64_t>(full_slots) + (Id(partition, full_slots) < rows ? 1 : 0);
  }

  int64_t RowsIn(std::span<const uint32_t> partitions, int64_t rows) const {
    int64_t count = 0;
    for (uint32_t partition : partitions) count += RowsIn(partition, rows);
    return count;
  }

 private:
  uint64_t mask_;
  int shift_;
};

}  // namespace embank
