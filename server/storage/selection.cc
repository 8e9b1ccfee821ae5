#include "server/storage/selection.h"

#include <bit>
#include <numeric>

#include <absl/strings/str_cat.h>

namespace embank {

absl::StatusOr<Selection> Selection::Sort(std::span<const int64_t> ids, Partitioner partitioner,
                                          std::span<const uint8_t> is_served) {
  const int partition_bits = std::countr_zero(partitioner.partitions());
  const auto stripe_of = [&](uint32_t partition) {
    return partition * kMostStripes >> partition_bits;
  };
  Selection selection;
  PerRow<uint32_t> unsorted(ids.size());
  const std::span partition_of(unsorted);
  for (size_t position = 0; position < ids.size(); ++position) {
    const uint32_t partition = partitioner.Partition(ids[position]);
    if (is_served[partition] == 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("ID ", ids[position], " at position ", position, " is in partition ",
                       partition, ", which another shard holds or which is moving"));
    }
    partition_of[position] = partition;
    ++selection.starts_[stripe_of(partition) + 1];
  }
  std::partial_sum(selection.starts_.begin(), selection.starts_.end(), selection.starts_.begin());

  selection.ids_.resize(ids.size());
  selection.partitions_.resize(ids.size());
  selection.positions_.resize(ids.size());
  const std::span sorted_ids(selection.ids_);
  const std::span partitions(selection.partitions_);
  const std::span positions(selection.positions_);
  auto next = selection.starts_;
  for (uint32_t position = 0; position < ids.size(); ++position) {
    const uint32_t i = next[stripe_of(partition_of[position])]++;
    sorted_ids[i] = ids[position];
    partitions[i] = partition_of[position];
    positions[i] = position;
  }
  return selection;
}

Selection::Slice Selection::SliceOf(size_t stripe, size_t stripes) const {
  const size_t width = kMostStripes / stripes;
  const size_t begin = starts_[stripe * width];
  const size_t count = starts_[(stripe + 1) * width] - begin;
  return {begin,
          {std::span(ids_).subspan(begin, count), std::span(partitions_).subspan(begin, count)},
          std::span(positions_).subspan(begin, count)};
}

}  // namespace embank
