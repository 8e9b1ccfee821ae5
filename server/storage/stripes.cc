#include "server/storage/stripes.h"

#include <algorithm>
#include <bit>

#include "common/threads/parallel.h"

namespace embank {

Stripes::Stripes(size_t count, Partitioner partitioner, Reservation& reservation)
    : partition_bits_(std::countr_zero(partitioner.partitions())),
      partitions_each_(std::max<size_t>(partitioner.partitions() / count, 1)),
      reservation_(reservation),
      stripes_(count) {}

absl::Status Stripes::ForEach(
    const Selection& selection, size_t row_bytes,
    absl::FunctionRef<absl::Status(size_t, const Selection::Slice&)> work) const {
  return ParallelTry(size(), selection.size() * row_bytes, [&](size_t index) {
    const Selection::Slice slice = selection.SliceOf(index, size());
    return slice.size() == 0 ? absl::OkStatus() : work(index, slice);
  });
}

uint64_t Stripes::LastSequence(uint64_t writer, uint32_t partition) const {
  const Stripe& stripe = Of(partition);
  ReaderLock lock(stripe.mutex);
  const WriterMarks* marks = stripe.marks.Find(writer);
  return marks == nullptr ? 0 : marks->Last(partition);
}

void Stripes::MarkWritten(std::span<const uint32_t> partitions, WriteId id) {
  for (size_t i = 0; i < partitions.size();) {
    const size_t index = IndexOf(partitions[i]);
    const size_t first = i;
    while (i < partitions.size() && IndexOf(partitions[i]) == index) ++i;
    Stripe& stripe = stripes_[index];
    MutexLock lock(stripe.mutex);
    MarksOf(id.writer, stripe).Mark(partitions.subspan(first, i - first), id.sequence);
  }
}

}  // namespace embank
