#include "server/replication/replicator.h"

#include <algorithm>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "server/replication/messages.h"

namespace embank {
namespace {

bool HasAWillingPeer(failover::Node& node, failover::Instance self) {
  const std::vector<failover::Sight> sights = node.Sights(BootTime());
  for (size_t seat = 0; seat < sights.size(); ++seat) {
    const failover::Seat& own = node.roster()->seats[seat];
    if (own.instance != self && failover::IsWilling(own, sights[seat])) return true;
  }
  return false;
}

}  // namespace

Replicator::Replicator(Shard& shard, Peers& peers, CatalogStore& store, wire::SharedNetwork network,
                       absl::Duration lease)
    : node_(shard, {shard.instance(), shard.copy_state().zone(), absl::ToChronoNanoseconds(lease),
                    shard.Report(std::nullopt).advertised_address}),
      peers_(peers),
      store_(store),
      links_(node_, std::move(network), [this](bool has_more) { primary_.Advance(!has_more); }),
      control_(node_, peers, *this) {
  shard.committer().set_approver([this](Write& write, Primary::Proceed proceed) {
    primary_.Approve(write, std::move(proceed));
  });
}

void Replicator::Resume() {
  node_.SetHalted(false);
  {
    const SharedNode::Access node(node_);
    node->set_health({});
  }
  Tick();
  keeper_.Start();
  store_link_.emplace(node_, store_);
  filler_.emplace(node_, primary_, peers_);
  // A roster may free entries from a follower, and bring new seats.
  follower_of_rosters_ = std::jthread([this] {
    while (!node_.is_halted()) {
      const failover::SharedRoster followed = node_.roster();
      IgnoringExhaustion([&] {
        primary_.Advance();
        links_.Follow();
      });
      SharedNode::Access node(node_);
      if (node->roster() == followed) node.Wait(SharedNode::kRoster, After(node_.lease() / 8));
    }
  });
  ticks_.emplace(node_.lease() / 20, [this] { IgnoringExhaustion([&] { Tick(); }); });
  repairs_.emplace(absl::Milliseconds(500),
                   [this] { IgnoringExhaustion([&] { control_.Repair(); }); });
}

// The writes go first, because the keeper may be waiting for their passes.
void Replicator::Halt() {
  node_.SetHalted(true);
  primary_.Halt();
  repairs_.reset();
  ticks_.reset();
  follower_of_rosters_ = {};
  filler_.reset();
  store_link_.reset();
  keeper_.Join();
  links_.Clear();
}

void Replicator::Tick() {
  Shard& shard = node_.shard();
  const MemoryBudget& budget = shard.memory().budget;
  const int64_t used = budget.used() - budget.borrowed();
  const bool has_failed = !shard.CheckDevice().ok();
  const bool machine_is_full =
      shard.AvailableOnMachine().value_or(INT64_MAX) < TableMemory::kSpareBytes;
  shard.copy_state().SetMachineIsFull(machine_is_full);
  const SharedNode::Access node(node_);
  int64_t copies = 0;
  bool has_a_last_copy = false;
  if (const failover::SharedRoster& roster = node->roster()) {
    for (const failover::Copies& one : roster->partitions) {
      copies += one.Has(shard.instance()) ? 1 : 0;
      has_a_last_copy = has_a_last_copy || (one.primary == shard.instance() && one.backup == 0);
    }
  }
  shard.copy_state().SetHasALastCopy(has_a_last_copy);
  if (has_failed && !node->health().failed) node.Wake(SharedNode::kBeats);
  node->set_health({.memory_limit = budget.limit(),
                    .memory_free = std::max<int64_t>(budget.limit() - used, 0),
                    .copy_bytes = used / std::max<int64_t>(copies, 1),
                    .full = used > budget.limit() || machine_is_full,
                    .stopping = node->health().stopping,
                    .failed = has_failed});
  node->Tick(BootTime());
}

absl::StatusOr<Outcome> Replicator::Sync(const Catalog& catalog, Deadline deadline) {
  if (!catalog.protection)
    return absl::FailedPreconditionError(
        "it was started with --replicas 2, and its cluster was not");
  EMBANK_RETURN_IF_ERROR(keeper_.Await(catalog.version, deadline));
  return node_.shard().WaitForWork(deadline);
}

absl::StatusOr<wire::Message> Replicator::AnswerBeat(const wire::Message& message) {
  EMBANK_ASSIGN_OR_RETURN(const failover::Beat beat, DecodeBeat(message, node_.name()));
  failover::Beat answer;
  {
    const SharedNode::Access node(node_);
    answer = node->Answer(beat, BootTime());
    if (!beat.results.empty() || beat.health.stopping || beat.health.failed)
      node.Wake(SharedNode::kStore);
  }
  return EncodeBeat(answer, node_.name());
}

bool Replicator::HandOver(absl::Duration most) {
  const failover::Instance self = node_.shard().instance();
  const Deadline end = After(most);
  SharedNode::Access node(node_);
  failover::Health health = node->health();
  health.stopping = true;
  node->set_health(health);
  node.Wake(SharedNode::kBeats);
  node.Wake(SharedNode::kStore);
  Deadline patience = After(2 * node_.lease());
  while (node->roster() && node->roster()->SeatOf(self) && HasAWillingPeer(*node, self) &&
         !node->health().failed && Clock::now() < std::min(patience, end)) {
    const failover::SharedRoster before = node->roster();
    node.Wait(SharedNode::kRoster, After(node_.lease() / 40));
    if (node->roster() && node->roster()->partitions != before->partitions)
      patience = After(2 * node_.lease());
  }
  return !node->roster() || !node->roster()->SeatOf(self);
}

absl::StatusOr<std::optional<SavedCopyState>> Replicator::Save() {
  EMBANK_RETURN_IF_ERROR(keeper_.DoDuty());
  if (!node_.shard().holdings()) return std::nullopt;
  const failover::SavedCopies copies = SharedNode::Access(node_)->copies().Save();
  SavedCopyState saved{SerializeCopies(copies)};
  for (const failover::SavedCopies::Copy& copy : copies.copies)
    saved.partitions.push_back(copy.partition);
  for (const failover::Entry& entry : copies.entries)
    saved.entries.push_back(static_cast<const EntryBody*>(entry.body.get())->message);
  return saved;
}

absl::Status Replicator::Load(const SavedCopyState& saved) {
  EMBANK_ASSIGN_OR_RETURN(failover::SavedCopies copies, ParseCopies(saved.state));
  if (copies.entries.size() != saved.entries.size())
    return absl::DataLossError("it lacks an entry");
  for (size_t i = 0; i < saved.entries.size(); ++i)
    copies.entries[i].body = std::make_shared<EntryBody>(EntryBody{saved.entries[i]});
  SharedNode::Access(node_)->Load(copies, BootTime());
  return absl::OkStatus();
}

}  // namespace embank
