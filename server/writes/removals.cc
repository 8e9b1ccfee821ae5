#include "server/writes/removals.h"

#include <cstddef>

#include <absl/container/flat_hash_set.h>

namespace embank {

int64_t Deletion::Apply() {
  Stripes& stripes = table().stripes();
  int64_t total = 0;
  for (size_t index = 0; index < stripes.size(); ++index) {
    const Selection::Slice slice = selection_.SliceOf(index, stripes.size());
    if (slice.size() > 0) total += ApplyToStripe(stripes[index], slice.keys);
  }
  return total;
}

int64_t Deletion::ApplyToStripe(Stripe& stripe, Keys keys) {
  const absl::flat_hash_set<uint32_t> distinct(keys.partitions.begin(), keys.partitions.end());
  std::vector<int64_t> ids;  // Those that their partitions have not seen.
  std::vector<uint32_t> partitions;
  ids.reserve(keys.ids.size());
  partitions.reserve(keys.ids.size());
  std::vector<uint8_t> removed(keys.ids.size());

  MutexLock lock(stripe.mutex);
  WriterMarks& marks = table().stripes().MarksOf(id_.writer, stripe);
  stripe.written.Note(keys);
  for (uint32_t partition : distinct) {
    if (!marks.Seen(partition, id_.sequence)) marks.Removed(partition) = 0;
  }
  for (size_t i = 0; i < keys.ids.size(); ++i) {
    if (marks.Seen(keys.partitions[i], id_.sequence)) continue;
    ids.push_back(keys.ids[i]);
    partitions.push_back(keys.partitions[i]);
  }
  removed.resize(ids.size());
  table().index().Remove({ids, partitions}, removed);
  for (size_t i = 0; i < ids.size(); ++i) marks.Removed(partitions[i]) += removed[i];
  marks.Mark(partitions, id_.sequence);
  int64_t total = 0;
  for (uint32_t partition : distinct) total += marks.Removed(partition);
  return total;
}

int64_t Eviction::Apply() {
  int64_t total = 0;
  for (uint32_t partition : partitions_) {
    Stripe& stripe = table().stripes().Of(partition);
    MutexLock lock(stripe.mutex);
    WriterMarks& marks = table().stripes().MarksOf(id_.writer, stripe);
    const auto note_removed = [partition, written = &stripe.written](int64_t id) {
      written->Note(partition, id);
    };
    uint32_t& removed = marks.Removed(partition);
    if (!marks.Seen(partition, id_.sequence)) {
      removed = table().index().RemoveIdle(partition, step_, idle_steps_, note_removed);
    }
    marks.Mark({&partition, 1}, id_.sequence);
    total += removed;
  }
  return total;
}

}  // namespace embank
