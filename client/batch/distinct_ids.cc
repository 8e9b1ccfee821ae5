#include "client/batch/distinct_ids.h"

#include <numeric>
#include <utility>

namespace embank::internal {

DistinctIds FindDistinct(std::span<const int64_t> ids) {
  Deduped deduped = Dedup(ids);
  Repeats repeats = GroupRepeats(deduped);
  return {std::move(deduped), std::move(repeats)};
}

DistinctIds EachOnce(const DistinctIds& all) {
  std::vector<uint32_t> counting(all.deduped.ids.size() + 1);
  std::iota(counting.begin(), counting.end(), 0);
  const std::vector<uint32_t> positions(counting.begin(), counting.end() - 1);
  return {{all.deduped.ids, positions},
          {std::move(counting), positions},
          all.deduped.ids,
          all.placement,
          all.shares};
}

std::vector<Share> ShareOut(const Deduped& deduped, size_t begin, size_t end,
                            Destinations destinations) {
  const Partitioner partitioner = destinations.placement.partitioner();
  const std::span<const int64_t> ids = std::span(deduped.ids).subspan(begin, end - begin);
  // Each ID's owner and its place there. Short loops without growing vectors run twice as fast.
  std::vector<uint32_t> owners(ids.size());
  std::vector<uint32_t> places(ids.size());
  std::vector<uint32_t> counts(destinations.count);
  for (size_t i = 0; i < ids.size(); ++i)
    owners[i] = destinations.placement.OwnerOf(partitioner.Partition(ids[i]));
  for (size_t i = 0; i < ids.size(); ++i) places[i] = counts[owners[i]]++;
  std::vector<Share> shares(counts.size());
  for (size_t owner = 0; owner < shares.size(); ++owner) {
    shares[owner].ids.resize(counts[owner]);
    shares[owner].rows.resize(counts[owner]);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    shares[owners[i]].ids[places[i]] = ids[i];
    shares[owners[i]].rows[places[i]] = static_cast<uint32_t>(begin + i);
  }
  return shares;
}

}  // namespace embank::internal
