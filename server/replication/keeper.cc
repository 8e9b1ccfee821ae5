#include "server/replication/keeper.h"

#include <algorithm>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/replication/catalogs.h"

namespace embank {
namespace {

using Standing = failover::Node::Standing;

// What a shard that is no member tells the cluster's clients, and its probes.
std::pair<absl::Status, Phase> AnswerFor(Standing standing) {
  switch (standing) {
    case Standing::kLost:
      return {absl::DataLossError("both copies of some rows are lost; run `embank restore DIR`, or "
                                  "`embank reset` to begin anew"),
              Phase::kLost};
    case Standing::kOutside:
      return {absl::FailedPreconditionError("it is not in the cluster"), Phase::kBlank};
    case Standing::kMember:
    case Standing::kAwaited:
      return {absl::FailedPreconditionError("it is about to join the cluster"), Phase::kJoining};
    case Standing::kReplacing:
      return {absl::UnavailableError("it has restarted, and the cluster is failing over"),
              Phase::kJoining};
    case Standing::kNoCluster:
      return {absl::UnavailableError("etcd has no cluster of its name"), Phase::kBlank};
    case Standing::kUnknown:
      break;
  }
  return {absl::UnavailableError("it has not heard from etcd"), Phase::kStarting};
}

int64_t Unprotected(const failover::Roster& roster) {
  return std::ranges::count(roster.partitions, 0, &failover::Copies::backup);
}

}  // namespace

void Keeper::Start() {
  thread_ = std::jthread([this] {
    while (!node_.is_halted()) {
      const failover::SharedRoster before = node_.roster();
      CatchExhaustion("it", [&] { return DoDuty(); }).IgnoreError();
      SharedNode::Access node(node_);
      if (node->roster() == before) node.Wait(SharedNode::kDuties, After(node_.lease() / 40));
    }
  });
}

absl::Status Keeper::DoDuty() {
  const std::optional<failover::Duty> duty =
      SharedNode::Access(node_)->copies().BeginDuty(BootTime());
  if (!duty) {
    if (!node_.shard().holdings()) StandAside(aside_ ? aside_->first : nullptr);
    return absl::OkStatus();
  }
  bool has_discarded = false;
  absl::Status status = CatchExhaustion("it", [&] {
    EMBANK_RETURN_IF_ERROR(Do(*duty));
    const std::shared_ptr<const Holdings> holdings = node_.shard().holdings();
    has_discarded = !holdings || node_.shard().copies().Discard(*holdings, duty->discard);
    return absl::OkStatus();
  });
  const std::vector<uint32_t>& served = node_.shard().copies().served();
  const SharedNode::Access node(node_);
  node->copies().EndDuty(*duty, served, has_discarded);
  tried_version_ = duty->roster ? duty->roster->version : 0;
  tried_ = status;
  for (const auto signal : {SharedNode::kRoster, SharedNode::kBeats, SharedNode::kStore})
    node.Wake(signal);
  return status;
}

absl::Status Keeper::Do(const failover::Duty& duty) {
  Shard& shard = node_.shard();
  if (duty.roster) LogChanges(duty.roster);
  if (!duty.roster || !duty.roster->SeatOf(shard.instance())) {
    StandAside(duty.roster);
    return absl::OkStatus();
  }
  aside_.reset();
  const bool is_stopping = SharedNode::Access(node_)->health().stopping;
  absl::Status adopted = shard.Adopt(CatalogOf(*duty.roster, shard.instance()));
  if (const std::shared_ptr<const Holdings> holdings = shard.holdings())
    shard.copies().Serve(*holdings, duty.serve,
                         is_stopping ? std::span<const uint32_t>() : duty.swap);
  return adopted;
}

void Keeper::StandAside(failover::SharedRoster roster) {
  const std::pair now(std::move(roster), SharedNode::Access(node_)->StandingAt(BootTime()));
  if (now == aside_) return;
  if (now.second == Standing::kLost && (!aside_ || aside_->second != Standing::kLost))
    spdlog::error("{}", std::string(AnswerFor(now.second).first.message()));
  aside_ = now;
  auto [answer, phase] = AnswerFor(now.second);
  node_.shard().StandAside(
      {now.first ? std::optional(CatalogOf(*now.first, 0).layout) : std::nullopt, std::move(answer),
       phase});
}

void Keeper::LogChanges(const failover::SharedRoster& latest) {
  const failover::SharedRoster old = std::exchange(logged_, latest);
  const failover::Roster& roster = *latest;
  if (!old || old->cluster != roster.cluster) return;
  for (const failover::Seat& seat : old->seats) {
    if (seat.instance == 0) continue;
    const auto was_its = [&](const failover::Copies& copies) {
      return copies.deposed == seat.instance && copies.epoch > old->version;
    };
    if (std::ranges::any_of(roster.partitions, was_its))
      spdlog::warn("backups have taken over from shard {}, which is down", seat.address);
    if (!roster.SeatOf(seat.instance)) spdlog::info("shard {} has left the cluster", seat.address);
  }
  if (Unprotected(roster) > Unprotected(*old))
    spdlog::warn("the cluster has {} with only one copy", Plural(Unprotected(roster), "partition"));
  if (Unprotected(roster) == 0 && Unprotected(*old) > 0)
    spdlog::info("every partition has two copies again");
  if (roster.lacks_room && !old->lacks_room)
    spdlog::warn("no shard has room for a copy that is needed");
}

absl::Status Keeper::Await(uint64_t version, Deadline deadline) {
  SharedNode::Access node(node_);
  while (tried_version_ < version && node.Wait(SharedNode::kRoster, deadline)) {
  }
  if (tried_version_ < version || node->StandingAt(BootTime()) != Standing::kMember)
    return absl::UnavailableError("it does not have the latest catalog yet");
  return tried_;
}

}  // namespace embank
