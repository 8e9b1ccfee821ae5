#include "server/storage/row_bound.h"

#include <algorithm>
#include <new>

#include <absl/container/flat_hash_set.h>

namespace embank {

RowBound::RowBound(RowShares shares, std::span<const KeyMap> maps, Reservation& reservation)
    : shares_(shares),
      maps_(maps),
      reservation_(reservation),
      orders_(maps.size()),
      removed_(maps.size()) {}

void RowBound::Enter(uint32_t partition, const KeyMap::Entry& entry) {
  std::unique_ptr<AgeOrder>& order = orders_[partition];
  if (!order) {
    const auto share = static_cast<size_t>(shares_.Of(partition));
    if (maps_[partition].size() < share - share / 8) return;
    order.reset(new (std::nothrow) AgeOrder(maps_[partition], share, entry.step, reservation_));
  }
  if (order) order->Enter(entry);
}

void RowBound::Choose(const Arrivals& arrivals, std::vector<int64_t>& ids,
                      std::vector<uint32_t>& partitions) {
  absl::flat_hash_set<int64_t> spared;  // It is seldom needed.
  const auto is_spared = [&](const KeyMap::Entry& entry) {
    if (arrivals.step && entry.AgeAt(*arrivals.step) > 0) return false;
    if (spared.empty()) spared.insert(arrivals.spared.begin(), arrivals.spared.end());
    return spared.contains(entry.key);
  };
  ForEachRun(arrivals.partitions, [&](uint32_t partition, size_t count) {
    const KeyMap& map = maps_[partition];
    const auto share = static_cast<size_t>(shares_.Of(partition));
    const size_t rows = map.size() + (arrivals.are_stored ? 0 : count);
    if (rows <= share || map.size() == 0) return;
    if (!orders_[partition]) {
      const auto any = std::ranges::find_if(map.entries(), &KeyMap::Entry::record);
      orders_[partition] = std::make_unique<AgeOrder>(map, share, any->step, reservation_);
    }
    orders_[partition]->TakeOldest(rows - share, is_spared, ids);
    partitions.resize(ids.size(), partition);
  });
}

void RowBound::Displace(const Arrivals& arrivals, absl::FunctionRef<bool(Keys)> remove) try {
  std::vector<int64_t> ids;
  std::vector<uint32_t> partitions;
  Choose(arrivals, ids, partitions);
  if (ids.empty()) return;
  if (remove({ids, partitions})) {
    ForEachRun(partitions, [&](uint32_t partition, size_t count) {
      removed_[partition] += static_cast<int64_t>(count);
    });
    return;
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    const KeyMap::Entry& entry = *maps_[partitions[i]].Find(ids[i]);
    Leave(partitions[i], entry);
    Enter(partitions[i], entry);
  }
} catch (...) {
  for (const uint32_t partition : arrivals.partitions) Forget(partition);
  throw;
}

}  // namespace embank
