#include "client/files/survivors.h"

#include <algorithm>
#include <optional>

namespace embank::internal {
namespace {

// Which survivor has each partition. The reports were made at different times, so of two that claim
// one, that with the later layout counts.
std::vector<std::optional<uint32_t>> FindHolders(const std::vector<ShardReport>& shards,
                                                 size_t survivors, uint32_t partitions) {
  std::vector<std::optional<uint32_t>> holders(partitions);
  std::vector<const Layout*> claims(partitions);
  for (uint32_t member = 0; member < survivors; ++member) {
    const std::optional<Layout>& own = shards[member].layout;
    for (uint32_t partition = 0; own && partition < std::min(partitions, own->PartitionCount());
         ++partition) {
      if (own->MemberWith(partition).instance != shards[member].instance ||
          (claims[partition] != nullptr && !own->Follows(*claims[partition])))
        continue;
      holders[partition] = member;
      claims[partition] = &*own;
    }
  }
  for (uint32_t member = 0; member < survivors; ++member) {
    const ShardReport& shard = shards[member];
    for (uint32_t partition = 0; partition < partitions; ++partition) {
      if (!holders[partition] && BackupOf(shard, partition) == shard.instance)
        holders[partition] = member;
    }
  }
  return holders;
}

}  // namespace

uint64_t BackupOf(const ShardReport& shard, uint32_t partition) {
  if (!shard.layout || !shard.protection || partition >= shard.protection->backups.size()) return 0;
  const uint32_t backup = shard.protection->backups[partition];
  return backup == Protection::kNoBackup ? 0 : shard.layout->members[backup].instance;
}

bool HaveEveryPartition(const std::vector<ShardReport>& members, uint32_t partitions) {
  return std::ranges::all_of(FindHolders(members, members.size(), partitions),
                             [](const auto& holder) { return holder.has_value(); });
}

std::vector<uint32_t> DealLostPartitions(const Layout& old, const std::vector<ShardReport>& shards,
                                         size_t survivors, Layout& layout) {
  std::vector<std::optional<uint32_t>> owners =
      FindHolders(shards, survivors, old.PartitionCount());
  std::vector<bool> is_unfilled(owners.size());  // By a restore that was cut short.
  for (size_t member = 0; member < survivors; ++member) {
    for (const uint32_t partition : shards[member].lost) {
      if (partition < owners.size()) is_unfilled[partition] = true;
    }
  }
  std::vector<uint32_t> lost;
  std::vector<double> counts(shards.size());
  for (uint32_t partition = 0; partition < owners.size(); ++partition) {
    std::optional<uint32_t>& owner = owners[partition];
    if (!owner || is_unfilled[partition]) lost.push_back(partition);
    // A shard that has come back at the same address has room for what it had.
    const auto same =
        std::ranges::find(layout.members, old.MemberWith(partition).address, &Member::address);
    if (!owner && same != layout.members.end()) owner = same - layout.members.begin();
    if (owner) ++counts[*owner];
  }
  const auto load_with_one_more = [&](uint32_t member) {
    return (counts[member] + 1) / static_cast<double>(shards[member].memory_limit);
  };
  for (uint32_t partition = 0; partition < owners.size(); ++partition) {
    uint32_t owner = owners[partition].value_or(0);
    if (!owners[partition]) {
      for (uint32_t member = 1; member < shards.size(); ++member) {
        if (load_with_one_more(member) <= load_with_one_more(owner)) owner = member;
      }
      ++counts[owner];
    }
    layout.placement.SetOwner(partition, owner);
  }
  return lost;
}

}  // namespace embank::internal
