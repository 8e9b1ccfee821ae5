#include "server/storage/stripes.h"

#include <algorithm>
#include <bit>

#include "common/base/status_macros.h"
#include "common/threads/parallel.h"

namespace embank {

absl::Status Stripe::Preserve(Keys keys) {
  for (Preserver* preserver : preservers) EMBANK_RETURN_IF_ERROR(preserver->Preserve(keys));
  return absl::OkStatus();
}

void Stripe::NoteWritten(Keys keys) {
  written.Note(keys);
  for (Tracker* tracker : trackers) tracker->NoteWritten(keys);
}

void Stripe::NoteRemoved(Keys keys) {
  written.Note(keys);
  for (Tracker* tracker : trackers) tracker->NoteRemoved(keys);
}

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

void Stripes::Add(Tracker& tracker) {
  for (Stripe& stripe : stripes_) {
    MutexLock lock(stripe.mutex);
    stripe.trackers.push_back(&tracker);
  }
}

void Stripes::Add(Preserver& preserver) {
  for (Stripe& stripe : stripes_) {
    MutexLock lock(stripe.mutex);
    stripe.preservers.push_back(&preserver);
    ++preservers_;
  }
}

void Stripes::Remove(Tracker& tracker) {
  for (Stripe& stripe : stripes_) {
    MutexLock lock(stripe.mutex);
    std::erase(stripe.trackers, &tracker);
  }
}

void Stripes::Remove(Preserver& preserver) {
  for (Stripe& stripe : stripes_) {
    MutexLock lock(stripe.mutex);
    preservers_ -= static_cast<int64_t>(std::erase(stripe.preservers, &preserver));
  }
}

}  // namespace embank
