#include "server/storage/dense_index.h"

#include <string>

namespace embank {

absl::StatusOr<DenseIndex> DenseIndex::Allocate(Partitioner partitioner,
                                                std::span<const uint32_t> partitions, int64_t rows,
                                                size_t record_bytes, Device& device) {
  DenseIndex index;
  index.record_bytes_ = record_bytes;
  if (const size_t bytes = partitioner.RowsIn(partitions, rows) * record_bytes; bytes > 0) {
    std::string refusal;
    index.memory_ = device.Allocate(bytes, refusal);
    if (!index.memory_) return absl::ResourceExhaustedError(refusal);
  }
  index.starts_.resize(partitioner.partitions());
  std::byte* next = index.memory_.get();
  for (uint32_t partition : partitions) {
    index.starts_[partition] = next;
    next += partitioner.RowsIn(partition, rows) * record_bytes;
  }
  return index;
}

}  // namespace embank
