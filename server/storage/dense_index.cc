#include "server/storage/dense_index.h"

#include "common/status_macros.h"

namespace embank {

int64_t DenseIndex::CountRows(Partitioner partitioner, std::span<const uint32_t> partitions,
                              int64_t rows) {
  int64_t count = 0;
  for (uint32_t partition : partitions) count += partitioner.RowsIn(partition, rows);
  return count;
}

absl::StatusOr<DenseIndex> DenseIndex::Allocate(Partitioner partitioner,
                                                std::span<const uint32_t> partitions, int64_t rows,
                                                size_t record_bytes) {
  DenseIndex index;
  index.record_bytes_ = record_bytes;
  EMBANK_ASSIGN_OR_RETURN(index.pages_,
                          MapPages(CountRows(partitioner, partitions, rows) * record_bytes));
  index.starts_.resize(partitioner.partitions());
  std::byte* next = index.pages_.get();
  for (uint32_t partition : partitions) {
    index.starts_[partition] = next;
    next += partitioner.RowsIn(partition, rows) * record_bytes;
  }
  return index;
}

}  // namespace embank
