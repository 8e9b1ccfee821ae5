#include "client/batch/distinct_ids.h"

#include <algorithm>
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
  return {
      {all.deduped.ids, positions}, {std::move(counting), positions}, all.placement, all.shares};
}

bool DistinctIds::IsOf(std::span<const int64_t> ids) const {
  return std::ranges::equal(ids, deduped.inverse, {}, {},
                            [&](uint32_t index) { return deduped.ids[index]; });
}

// Short loops without growing vectors run twice as fast.
std::vector<Share> ShareOut(std::span<const int64_t> ids, std::span<const uint32_t> order,
                            size_t begin, size_t end, Destinations destinations) {
  constexpr size_t kAhead = 64;
  const Partitioner partitioner = destinations.placement.partitioner();
  const auto unit = [&](size_t i) {
    return order.empty() ? static_cast<uint32_t>(begin + i) : order[begin + i];
  };
  std::vector<uint32_t> owners(end - begin);
  std::vector<uint32_t> counts(destinations.count);
  for (size_t i = 0; i < owners.size(); ++i) {
    if (!order.empty() && i + kAhead < owners.size()) __builtin_prefetch(&ids[unit(i + kAhead)]);
    owners[i] = destinations.placement.OwnerOf(partitioner.Partition(ids[unit(i)]));
    ++counts[owners[i]];
  }
  std::vector<Share> shares(counts.size());
  std::vector<uint32_t*> next(counts.size());
  for (size_t owner = 0; owner < shares.size(); ++owner) {
    shares[owner].units.resize(counts[owner]);
    next[owner] = shares[owner].units.data();
  }
  for (size_t i = 0; i < owners.size(); ++i) *next[owners[i]]++ = unit(i);
  return shares;
}

}  // namespace embank::internal
