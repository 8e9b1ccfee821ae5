#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <absl/status/status.h>

#include "common/model/partitioner.h"
#include "server/kernels/device.h"

namespace embank {

// The records of a dense table's partitions on one shard, found by arithmetic.
//
// Partitions lie end to end in blocks, because an allocation for each would waste up to a huge
// page, or go without one, per partition. On the host a block can have holes, so it is as large as
// can be. A GPU frees only whole blocks, so there they are small enough to be copied when one
// leaves.
class DenseIndex {
 public:
  DenseIndex(Partitioner partitioner, int64_t rows, const RecordFormat& format, Device& device);

  // Takes memory for the partitions' records, which are not initialized.
  absl::Status Add(std::span<const uint32_t> partitions);

  bool Has(uint32_t partition) const { return blocks_[partition] != nullptr; }

  // Frees a partition's memory. On a GPU that moves other partitions' records.
  void Remove(uint32_t partition);

  std::byte* Record(uint32_t partition, uint64_t slot) const {
    return starts_[partition] + slot * format_.record_bytes;
  }

 private:
  size_t RowsIn(uint32_t partition) const { return partitioner_.RowsIn(partition, rows_); }
  absl::Status AddBlock(std::span<const uint32_t> partitions);
  void Copy(std::byte* from, std::byte* to, size_t count);

  const Partitioner partitioner_;
  const int64_t rows_;
  const RecordFormat format_;
  Device& device_;
  std::vector<std::shared_ptr<Device::Memory>> blocks_;  // By partition, as is the next.
  std::vector<std::byte*> starts_;
};

}  // namespace embank
