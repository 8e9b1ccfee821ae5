#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/partitioner.h"
#include "server/kernels/device.h"

namespace embank {

// The records of a dense table's partitions on one shard, found by arithmetic.
//
// The partitions lie end to end in one allocation. One for each would waste up to a huge page,
// or go without one, per partition.
class DenseIndex {
 public:
  // The records are not initialized.
  static absl::StatusOr<DenseIndex> Allocate(Partitioner partitioner,
                                             std::span<const uint32_t> partitions, int64_t rows,
                                             size_t record_bytes, Device& device);

  DenseIndex() = default;

  std::byte* Record(uint32_t partition, uint64_t slot) const {
    return starts_[partition] + slot * record_bytes_;
  }

 private:
  Device::Memory memory_;
  std::vector<std::byte*> starts_;  // By partition.
  size_t record_bytes_ = 0;
};

}  // namespace embank
