#include "common/model/layout.h"

#include <algorithm>
#include <bit>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/address.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {

std::optional<uint32_t> Layout::IndexOf(uint64_t instance) const {
  for (uint32_t i = 0; i < members.size(); ++i) {
    if (members[i].instance == instance) return i;
  }
  return std::nullopt;
}

bool Layout::Replaces(uint64_t other) const {
  return std::find(ancestors.begin(), ancestors.end(), other) != ancestors.end();
}

bool Layout::IsRelatedTo(const Layout& other) const {
  return generation == other.generation || Replaces(other.generation) ||
         other.Replaces(generation) ||
         std::any_of(ancestors.begin(), ancestors.end(),
                     [&](uint64_t one) { return other.Replaces(one); });
}

Layout Layout::WithOwner(uint32_t partition, uint32_t member) const {
  Layout next = *this;
  next.placement.SetOwner(partition, member);
  ++next.version;
  return next;
}

Layout Layout::Without(uint32_t member) const {
  Layout next = *this;
  next.members.erase(next.members.begin() + member);
  for (uint32_t partition = 0; partition < PartitionCount(); ++partition) {
    if (OwnerOf(partition) > member) next.placement.SetOwner(partition, OwnerOf(partition) - 1);
  }
  next.coordinator -= coordinator > member ? 1 : 0;
  ++next.version;
  return next;
}

Layout DealPartitions(uint64_t generation, std::vector<Member> members, uint32_t coordinator,
                      uint32_t partitions) {
  std::vector<uint32_t> owners(partitions);
  const size_t count = members.size();
  for (uint32_t partition = 0; partition < partitions; ++partition) {
    // A last, incomplete turn goes to the first members.
    const size_t turn = partition / count;
    const size_t first = turn == partitions / count ? 0 : SplitMix64(turn) % count;
    owners[partition] = static_cast<uint32_t>((first + partition) % count);
  }
  return {generation, std::move(members), coordinator, PartitionMap(std::move(owners))};
}

absl::Status ValidatePartitionCount(int64_t partitions) {
  if (partitions < 1 || partitions > kMaxPartitions ||
      !std::has_single_bit(static_cast<uint64_t>(partitions))) {
    return absl::InvalidArgumentError(
        absl::StrCat("the number of partitions must be a power of two from 1 to ", kMaxPartitions,
                     ", not ", partitions));
  }
  return absl::OkStatus();
}

absl::Status ValidateMemberCount(size_t members, uint32_t partitions) {
  if (members <= partitions) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(members, " shards cannot share ",
                                                 Plural(partitions, "partition"),
                                                 "; start them with a higher --partitions"));
}

absl::Status ValidateMembers(const std::vector<Member>& members) {
  if (members.empty()) return absl::InvalidArgumentError("a cluster needs at least one shard");
  absl::flat_hash_map<uint64_t, const Member*> seen;
  for (const Member& member : members) {
    EMBANK_RETURN_IF_ERROR(ValidateShardAddress(member.address));
    if (auto [first, is_new] = seen.emplace(member.instance, &member); !is_new) {
      return absl::InvalidArgumentError(absl::StrCat(first->second->address, " and ",
                                                     member.address,
                                                     " are the same shard; list each shard once"));
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateLayout(const Layout& layout) {
  if (layout.generation == 0) return absl::InvalidArgumentError("the layout has no generation");
  if (layout.ancestors.size() > kMostAncestors)
    return absl::InvalidArgumentError("the layout has too many ancestors");
  EMBANK_RETURN_IF_ERROR(ValidateMembers(layout.members));
  EMBANK_RETURN_IF_ERROR(ValidatePartitionCount(layout.PartitionCount()));
  uint32_t highest = layout.coordinator;
  for (uint32_t owner : layout.placement.owners()) highest = std::max(highest, owner);
  if (highest >= layout.members.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the layout names member ", highest, " but has only ", layout.members.size()));
  }
  return absl::OkStatus();
}

}  // namespace embank
