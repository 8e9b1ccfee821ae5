#include "server/writes/removals.h"

#include <cstddef>
#include <optional>

#include "common/base/status_macros.h"

namespace embank {

absl::Status Deletion::Reserve() {
  Stripes& stripes = table().stripes();
  for (size_t index = 0; stripes.has_preservers() && index < stripes.size(); ++index) {
    Stripe& stripe = stripes[index];
    MutexLock lock(stripe.mutex);
    EMBANK_RETURN_IF_ERROR(stripe.Preserve(selection_.SliceOf(index, stripes.size()).keys));
  }
  return absl::OkStatus();
}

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
  const PartitionSet touched(table().partitioner().partitions(), keys.partitions);
  std::vector<int64_t> ids;  // Those that their partitions have not seen.
  std::vector<uint32_t> partitions;
  ids.reserve(keys.ids.size());
  partitions.reserve(keys.ids.size());
  std::vector<uint8_t> removed(keys.ids.size());

  Marks& marks = table().marks();
  MutexLock lock(stripe.mutex);
  const PartitionSet seen = BeginRemoval(id_);
  for (size_t i = 0; i < keys.ids.size(); ++i) {
    if (seen.Has(keys.partitions[i])) continue;
    ids.push_back(keys.ids[i]);
    partitions.push_back(keys.partitions[i]);
  }
  removed.resize(ids.size());
  if (!is_on_backup()) stripe.NoteRemoved({ids, partitions});
  table().index().Remove({ids, partitions}, removed);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (removed[i] != 0) marks.AddRemoved(id_, partitions[i], 1);
  }
  marks.Finish(id_, touched);
  return marks.Removed(id_, touched);
}

// A row that is idle by the time of Apply was so here too, or has been preserved by its writer.
absl::Status Eviction::Reserve() {
  for (const uint32_t partition : partitions_) {
    Stripe& stripe = table().stripes().Of(partition);
    for (std::optional<uint64_t> cursor = 0; cursor && table().stripes().has_preservers();) {
      MutexLock lock(stripe.mutex);
      const auto ids = table().index().FindIdle(partition, step_, idle_steps_, cursor);
      const std::vector<uint32_t> partitions(ids.size(), partition);
      EMBANK_RETURN_IF_ERROR(stripe.Preserve({ids, partitions}));
    }
  }
  return absl::OkStatus();
}

int64_t Eviction::Apply() {
  for (const uint32_t partition : partitions_) ApplyToPartition(partition);
  return table().marks().Removed(id_,
                                 PartitionSet(table().partitioner().partitions(), partitions_));
}

// It lets go of the lock often, so that no lookup waits for long. A repeat may run meanwhile: the
// two then share the rows between them, and whichever ends first has seen to all.
void Eviction::ApplyToPartition(uint32_t partition) {
  Stripe& stripe = table().stripes().Of(partition);
  Marks& marks = table().marks();
  const PartitionSet whole(table().partitioner().partitions(), {&partition, 1});
  for (std::optional<uint64_t> cursor = 0; cursor;) {
    MutexLock lock(stripe.mutex);
    if (BeginRemoval(id_).Has(partition)) return;
    const auto ids = table().index().FindIdle(partition, step_, idle_steps_, cursor);
    const std::vector<uint32_t> partitions(ids.size(), partition);
    std::vector<uint8_t> removed(ids.size());
    if (!is_on_backup()) stripe.NoteRemoved({ids, partitions});
    table().index().Remove({ids, partitions}, removed);
    marks.AddRemoved(id_, partition, ids.size());
    if (!cursor) marks.Finish(id_, whole);
  }
}

}  // namespace embank
