#include "server/coordinator/rebalancer.h"

#include <string>
#include <utility>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/status_macros.h"
#include "server/coordinator/steps.h"

namespace embank {
namespace {

absl::Status LostNewcomer(const Member& shard) {
  return absl::FailedPreconditionError(absl::StrCat(
      "shard ", shard.address,
      " restarted or failed before it held any rows; nothing was lost, so add it again"));
}

}  // namespace

Rebalancer::Rebalancer(Catalog& catalog, CatalogPublisher& publisher, RecentResults& results,
                       const Shard& shard, Peers& peers, absl::Duration patience)
    : catalog_(catalog),
      publisher_(publisher),
      results_(results),
      shard_(shard),
      peers_(peers),
      patience_(patience) {}

void Rebalancer::Reset(uint64_t layout_version) {
  job_.reset();
  oldest_accepted_version_ = layout_version;
}

Outcome Rebalancer::Rebalance(uint64_t id, const MemberChange& change,
                              std::optional<uint64_t> asked_at, Deadline deadline) {
  if (const std::optional<absl::Status> result = results_.Find(id)) return Outcome::Done(*result);
  if (asked_at && *asked_at < oldest_accepted_version_)
    return Outcome::Done(absl::OutOfRangeError("the request is older than the last rebalancing"));
  if (Outcome begun = BeginJob(id, change, deadline); !Succeeded(begun)) return begun;
  Outcome outcome = RunJob(deadline);
  outcome.moved = job_->moved;
  outcome.unmoved = job_->unmoved;
  job_->expiry = After(patience_);
  if (outcome.done) {
    results_.Add(id, outcome.status);
    if (const auto adopted = shard_.holdings())
      oldest_accepted_version_ = adopted->catalog.layout.version;
    job_.reset();
  }
  return outcome;
}

Outcome Rebalancer::BeginJob(uint64_t id, const MemberChange& change, Deadline deadline) {
  if (job_ && job_->id == id) return Outcome::Done();
  // The same change under another ID is a command that was run again, and need not wait.
  if (job_ && job_->change != change && Clock::now() < job_->expiry) return publisher_.Unfinished();
  job_.reset();
  if (Outcome awaited = AwaitMove(deadline); !Succeeded(awaited)) return awaited;
  if (catalog_.pending) return publisher_.Unfinished();
  absl::StatusOr<RebalanceTarget> target =
      ChooseRebalanceTarget(shard_, peers_, catalog_.layout, change, Until(StepDeadline(deadline)));
  if (!target.ok()) return OutcomeOf(target.status());
  job_ = Job{id, change, *std::move(target)};
  return Outcome::Done();
}

Outcome Rebalancer::RunJob(Deadline deadline) {
  for (bool first = true;; first = false) {
    if (Outcome awaited = AwaitMove(deadline); !Succeeded(awaited)) return awaited;
    if (!job_->failure.ok()) {
      publisher_.Publish(catalog_, deadline);
      return Outcome::Done(job_->failure);
    }
    const std::vector<PlannedMove> moves = job_->target.MovesFrom(catalog_.layout);
    job_->unmoved = std::ssize(moves);
    if (catalog_.pending) return publisher_.Unfinished();
    if (moves.empty()) return FinishJob(deadline);
    // A call may begin one move, however little time it was given.
    if (!first && Clock::now() >= deadline) return publisher_.Unfinished();
    if (const absl::Status begun = BeginMove(moves, deadline); !begun.ok()) return OutcomeOf(begun);
  }
}

absl::Status Rebalancer::BeginMove(const std::vector<PlannedMove>& moves, Deadline deadline) {
  Layout& layout = catalog_.layout;
  const Member& receiver = job_->target.shards[moves[0].to];
  if (!layout.IndexOf(receiver.instance)) {
    const absl::Status claimed =
        peers_.Claim(receiver, layout.generation, Until(StepDeadline(deadline)));
    EMBANK_RETURN_IF_ERROR(absl::IsDataLoss(claimed) ? LostNewcomer(receiver) : claimed);
    layout.members.push_back(receiver);
    ++layout.version;
    publisher_.ForgetFormerMember(receiver);
  }
  const bool senders_last = moves.size() == 1 || moves[1].from != moves[0].from;
  catalog_.move = Move{++catalog_.version, moves[0].partition, *layout.IndexOf(receiver.instance),
                       senders_last};
  move_progress_ = 0;
  return absl::OkStatus();
}

Outcome Rebalancer::AwaitMove(Deadline deadline) {
  if (!catalog_.move) return Outcome::Done();
  const uint32_t sender = catalog_.layout.OwnerOf(catalog_.move->partition);
  const absl::StatusOr<Outcome> answer = publisher_.Broadcast(catalog_, deadline)[sender];
  if (!answer.ok())
    return IsTransient(answer.status()) ? publisher_.Unfinished() : Outcome::Done(answer.status());
  if (answer->done) {
    EndMove(answer->status);
    return Outcome::Done();
  }
  if (std::exchange(move_progress_, answer->progress) != answer->progress)
    publisher_.NoteProgress();
  Outcome waiting = publisher_.Unfinished();
  waiting.status.Update(answer->status);
  return waiting;
}

void Rebalancer::EndMove(const absl::Status& result) {
  const Move move = *std::exchange(catalog_.move, std::nullopt);
  Layout& layout = catalog_.layout;
  if (result.ok()) {
    layout = layout.WithOwner(move.partition, move.to);
    publisher_.NoteProgress();
    if (job_) ++job_->moved;
  } else {
    spdlog::warn("abandoned the move of partition {}: {}", move.partition,
                 std::string(result.message()));
    // After a planned restart or a silence it is tried again, until the caller gives up.
    if (job_ && !absl::IsAborted(result) && !IsTransient(result)) {
      job_->failure = absl::IsDataLoss(result) && !layout.HasPartitions(move.to)
                          ? LostNewcomer(layout.members[move.to])
                          : result;
    }
  }
  ++catalog_.version;
  DropEmptyMembers();
  publisher_.PublishSoon();  // In case no caller is left to publish the new layout.
}

void Rebalancer::DropEmptyMembers() {
  Layout& layout = catalog_.layout;
  for (auto member = static_cast<uint32_t>(layout.members.size()); member-- > 0;) {
    if (member == layout.coordinator || layout.HasPartitions(member)) continue;
    spdlog::info("shard {} has left the cluster", layout.members[member].address);
    publisher_.AddFormerMember(layout.members[member], After(patience_));
    layout = layout.Without(member);
    ++catalog_.version;
  }
}

Outcome Rebalancer::FinishJob(Deadline deadline) {
  if (Outcome delivered = publisher_.Deliver(catalog_, deadline); !delivered.done) return delivered;
  if (publisher_.HasFormerMembers()) return AskAgain();  // They soon answer, or are given up on.
  Layout& layout = catalog_.layout;
  if (layout.HasPartitions(layout.coordinator)) return Outcome::Done();

  // This is the coordinator's last catalog, and it cannot be taken back. The successor then drops
  // this shard, and answers the caller.
  layout.coordinator = layout.OwnerOf(0);
  ++layout.version;
  ++catalog_.version;
  spdlog::info("handing over to shard {}", layout.members[layout.coordinator].address);
  publisher_.Publish(catalog_, deadline);
  return AskAgain();
}

Outcome Rebalancer::OutcomeOf(const absl::Status& failure) const {
  return IsTransient(failure) ? Outcome::Waiting(failure, publisher_.progress())
                              : Outcome::Done(failure);
}

Outcome Rebalancer::AskAgain() {
  publisher_.NoteProgress();
  return Outcome::Waiting(absl::OkStatus(), publisher_.progress());
}

}  // namespace embank
