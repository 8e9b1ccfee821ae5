#include "server/coordinator/formation.h"

#include <algorithm>
#include <string>

#include <spdlog/spdlog.h>

#include "common/base/text.h"

namespace embank {
namespace {

Outcome GiveUpForming(const absl::Status& refusal) {
  spdlog::warn("gave up forming a cluster: {}", std::string(refusal.message()));
  if (IsTransient(refusal)) return Outcome::Waiting(refusal);
  if (absl::IsUnauthenticated(refusal) || absl::IsPermissionDenied(refusal))
    return Outcome::Done(About("one shard cannot call another", refusal));
  return Outcome::Done(absl::AbortedError(refusal.message()));
}

}  // namespace

Outcome ClaimMembers(Shard& shard, Peers& peers, std::vector<Member> members, uint64_t generation,
                     absl::Duration timeout) {
  // Everyone claims in the same order, so of two clusters that overlap, one gets all its shards.
  std::sort(members.begin(), members.end(),
            [](const Member& a, const Member& b) { return a.instance < b.instance; });
  std::vector<Member> asked;
  for (const Member& member : members) {
    const absl::Status claimed = member.instance == shard.instance()
                                     ? About("shard " + member.address, shard.Claim(generation))
                                     : peers.Claim(asked.emplace_back(member), generation, timeout);
    if (claimed.ok()) continue;
    shard.Release(generation);
    peers.Release(asked, generation, timeout / 2);
    return GiveUpForming(claimed);
  }
  return Outcome::Done();
}

}  // namespace embank
