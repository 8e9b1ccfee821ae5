#include "server/storage/stripes.h"

#include <algorithm>
#include <bit>

#include "common/threads/parallel.h"

namespace embank {

Stripes::Stripes(size_t count, Partitioner partitioner)
    : partition_bits_(std::countr_zero(partitioner.partitions())), stripes_(count) {}

absl::Status Stripes::ForEach(
    const Selection& selection, size_t row_bytes,
    absl::FunctionRef<absl::Status(size_t, const Selection::Slice&)> work) const {
  return ParallelTry(size(), selection.size() * row_bytes, [&](size_t index) {
    const Selection::Slice slice = selection.SliceOf(index, size());
    return slice.size() == 0 ? absl::OkStatus() : work(index, slice);
  });
}

}  // namespace embank
