#include "tests/chaos/outages.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <stdexcept>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <embank/interrupt.h>

#include "client/routing/cluster.h"
#include "client/routing/join.h"
#include "common/base/descriptor.h"
#include "common/threads/deadline.h"

namespace embank::test {
namespace {

std::set<std::string> ReadyShards(const ClusterStatus& status) {
  std::set<std::string> ready;
  for (const ShardStatus& shard : status.shards) {
    if (shard.state == ShardState::kReady) ready.insert(shard.address);
  }
  return ready;
}

std::string Describe(const ClusterStatus& status) {
  std::string text = absl::StrCat(status.unprotected_partitions, " partitions are unprotected");
  for (const ShardStatus& shard : status.shards) {
    absl::StrAppend(&text, "; ", shard.address, " is ", ToString(shard.state), " with ",
                    shard.partitions, " primaries and ", shard.backups, " backups");
  }
  for (const std::string& problem : status.problems) absl::StrAppend(&text, "; ", problem);
  return text;
}

// Keeps namespaces.sh from dropping packets for as long as the result lives.
Descriptor LockOutOtherFaults(const std::string& path) {
  if (path.empty()) return Descriptor(-1);
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (flock(file.get(), LOCK_EX) != 0) throw std::runtime_error("cannot lock " + path);
  return file;
}

}  // namespace

ClusterStatus AwaitProtection(const Words& addresses, absl::Duration lease,
                              const std::set<std::string>& members) {
  const Deadline give_up_at = After(kPatience);
  for (Deadline safe_at = After(lease);; absl::SleepFor(lease / 10)) {
    ClusterStatus status = Must(GetClusterStatus(addresses));
    if (status.replicas != 2 || status.unprotected_partitions > 0 ||
        (!members.empty() && ReadyShards(status) != members)) {
      safe_at = After(lease);
    } else if (Clock::now() > safe_at) {
      return status;
    }
    if (Clock::now() > give_up_at || InterruptScope::Interrupted())
      throw std::runtime_error("the cluster has not recovered: " + Describe(status));
  }
}

Node& Outages::AwaitVictim(Dice& dice, const std::string& kind) {
  Words addresses;
  for (const Node& node : nodes_) addresses.push_back(node.address());
  const std::set<std::string> members = ReadyShards(AwaitProtection(addresses, flags_.lease));
  std::string victim = dice.Shuffled(Words(members.begin(), members.end())).front();
  if (kind == "coordinator kills") {
    const Layout layout = Must(internal::JoinCluster(addresses, PlainNetwork(), kPatience)).layout;
    victim = layout.members[layout.coordinator].address;
  }
  return nodes_.at(std::ranges::find(addresses, victim) - addresses.begin());
}

std::string Outages::InflictOne(Dice& dice) {
  if (deck_.empty()) deck_ = dice.Shuffled(Words(kKinds.begin(), kKinds.end()));
  std::string kind = std::move(deck_.back());
  deck_.pop_back();

  const Descriptor lock = LockOutOtherFaults(flags_.fault_lock);
  Node& victim = AwaitVictim(dice, kind);
  const bool freezes = kind == "long freezes";
  // A killed shard is back before the failover about as often as after it.
  const absl::Duration length =
      freezes ? 1.5 * flags_.lease + dice.UpTo(flags_.lease) : dice.UpTo(2 * flags_.lease);
  log_(absl::StrCat(victim.address(), " ", kind, " for ", absl::FormatDuration(length)));
  freezes ? victim.Freeze() : victim.Kill();
  absl::SleepFor(length);
  if (freezes && dice.OneIn(3)) {
    log_(victim.address() + " is killed before it thaws");
    victim.Kill();
  }
  victim.Heal();
  return kind;
}

}  // namespace embank::test
