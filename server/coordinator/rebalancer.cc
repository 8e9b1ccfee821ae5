// The calls of Coordinator that move partitions and change the members.
#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/coordinator/coordinator.h"

namespace embank {
namespace {

std::string Format(int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

absl::Status CheckReport(const Member& shard, const ShardReport& report, const Layout& layout) {
  const std::string name = "shard " + shard.address;
  if (!report.failure.empty()) return absl::DataLossError(absl::StrCat(name, " ", report.failure));
  if (report.instance != shard.instance && layout.IndexOf(shard.instance))
    return absl::DataLossError(name + " restarted and lost its rows; run `embank restore DIR`");
  if (report.instance != shard.instance)
    return absl::FailedPreconditionError(name + " has restarted meanwhile; add it again");
  if (report.layout && report.layout->generation != layout.generation)
    return absl::FailedPreconditionError(
        name + " is in another cluster; restart it blank first, with any --data-dir emptied");
  return absl::OkStatus();
}

// The reports are those of the layout's members, and then of the others.
absl::Status CheckCapacity(const std::vector<PlannedMove>& plan, const Layout& layout,
                           const std::vector<Member>& shards,
                           const std::vector<ShardReport>& reports) {
  std::vector<int64_t> held(shards.size());
  for (const uint32_t owner : layout.placement.owners()) ++held[owner];
  std::vector<int64_t> arriving(shards.size());
  for (const PlannedMove& move : plan)
    arriving[move.to] += reports[move.from].memory_used / held[move.from];
  for (size_t i = 0; i < shards.size(); ++i) {
    const int64_t free = std::max<int64_t>(reports[i].memory_limit - reports[i].memory_used, 0);
    if (arriving[i] <= free) continue;
    return absl::ResourceExhaustedError(
        absl::StrCat("shard ", shards[i].address, " would get ", Format(arriving[i]),
                     " of rows, but has ", Format(free), " of ", Format(reports[i].memory_limit),
                     " free, so nothing was moved; use more shards, or give them more memory"));
  }
  return absl::OkStatus();
}

absl::Status LostNewcomer(const Member& shard) {
  return absl::FailedPreconditionError(absl::StrCat(
      "shard ", shard.address,
      " restarted or failed before it held any rows; nothing was lost, so add it again"));
}

}  // namespace

std::vector<PlannedMove> Coordinator::Rebalancing::Plan(const Layout& layout) const {
  std::vector<uint32_t> places;  // Of each member in `shards`.
  places.reserve(layout.members.size());
  for (const Member& member : layout.members)
    places.push_back(std::find(shards.begin(), shards.end(), member) - shards.begin());
  std::vector<uint32_t> owners(layout.PartitionCount());
  for (uint32_t partition = 0; partition < owners.size(); ++partition)
    owners[partition] = places[layout.OwnerOf(partition)];
  return PlanMoves(owners, weights);
}

absl::StatusOr<Coordinator::Rebalancing> Coordinator::Survey(uint64_t id, const Change& change,
                                                             Deadline deadline) {
  const Layout& layout = catalog_->layout;
  Rebalancing next{id, change, layout.members};
  for (const Member& shard : change.add) {
    if (!layout.IndexOf(shard.instance)) next.shards.push_back(shard);
  }
  std::vector<Member> others = next.shards;
  others.erase(others.begin() + layout.coordinator);
  auto answers = peers_.Describe(others, Until(AtLeastBriefly(deadline)));
  answers.insert(answers.begin() + layout.coordinator, shard_.Report(std::nullopt));

  std::vector<ShardReport> reports;
  for (size_t i = 0; i < answers.size(); ++i) {
    EMBANK_ASSIGN_OR_RETURN(reports.emplace_back(), std::move(answers[i]));
    EMBANK_RETURN_IF_ERROR(CheckReport(next.shards[i], reports[i], layout));
    const bool goes =
        std::count(change.remove.begin(), change.remove.end(), next.shards[i].instance) > 0;
    next.weights.push_back(goes ? 0 : std::max<int64_t>(reports[i].memory_limit, 1));
  }
  const int64_t staying =
      std::ssize(next.weights) - std::count(next.weights.begin(), next.weights.end(), 0);
  if (staying == 0)
    return absl::FailedPreconditionError(
        "a cluster needs at least one shard, so not all can be removed");
  if (staying > layout.PartitionCount()) {
    return absl::FailedPreconditionError(
        absl::StrCat(staying, " shards cannot share the cluster's ",
                     Plural(layout.PartitionCount(), "partition")));
  }
  const std::vector<PlannedMove> plan = next.Plan(layout);
  EMBANK_RETURN_IF_ERROR(CheckCapacity(plan, layout, next.shards, reports));
  if (!plan.empty())
    spdlog::info("moving {} to balance {}", Plural(std::ssize(plan), "partition"),
                 Plural(staying, "shard"));
  return next;
}

Outcome Coordinator::Rebalance(uint64_t id, const Change& change, std::optional<uint64_t> asked_at,
                               Deadline deadline) {
  return Exclusively(deadline, [&] {
    if (const std::optional<absl::Status> result = Recall(id)) return Outcome::Done(*result);
    if (asked_at && *asked_at < rebalanced_at_)
      return Outcome::Done(absl::OutOfRangeError("the request is older than the last rebalancing"));
    if (rebalancing_ && rebalancing_->id != id) {
      if (rebalancing_->change != change && Clock::now() < rebalancing_->expiry)
        return Unfinished();
      rebalancing_.reset();
    }
    if (!rebalancing_) {
      if (Outcome settled = SettleMove(deadline); !settled.done || !settled.status.ok())
        return settled;
      if (catalog_->pending) return Unfinished();
      absl::StatusOr<Rebalancing> next = Survey(id, change, deadline);
      if (IsTransient(next.status())) return Outcome::Waiting(next.status(), progress_);
      if (!next.ok()) return Outcome::Done(next.status());
      rebalancing_ = *std::move(next);
    }
    Outcome outcome = MoveAll(deadline);
    outcome.moved = rebalancing_->moved;
    outcome.unmoved = rebalancing_->unmoved;
    rebalancing_->expiry = After(options_.abandon_after);
    if (outcome.done) {
      Remember(id, outcome.status);
      if (const auto adopted = shard_.snapshot()) rebalanced_at_ = adopted->catalog.layout.version;
      rebalancing_.reset();
    }
    return outcome;
  });
}

Outcome Coordinator::MoveAll(Deadline deadline) {
  for (bool first = true;; first = false) {
    if (Outcome settled = SettleMove(deadline); !settled.done || !settled.status.ok())
      return settled;
    if (!rebalancing_->failure.ok()) {
      Publish(*catalog_, AtLeastBriefly(deadline));
      return Outcome::Done(rebalancing_->failure);
    }
    const std::vector<PlannedMove> plan = rebalancing_->Plan(catalog_->layout);
    rebalancing_->unmoved = std::ssize(plan);
    if (catalog_->pending) return Unfinished();
    if (plan.empty()) return Conclude(deadline);
    if (!first && Clock::now() >= deadline) return Unfinished();
    const absl::Status begun = BeginMove(plan, deadline);
    if (IsTransient(begun)) return Outcome::Waiting(begun, progress_);
    if (!begun.ok()) return Outcome::Done(begun);
  }
}

// A shard becomes a member with its first move, and stops being one with its last. So however a
// rebalancing ends, the cluster depends on no shard that holds nothing.
absl::Status Coordinator::BeginMove(const std::vector<PlannedMove>& plan, Deadline deadline) {
  Layout& layout = catalog_->layout;
  const Member& receiver = rebalancing_->shards[plan[0].to];
  if (!layout.IndexOf(receiver.instance)) {
    const absl::Status claimed =
        peers_.Claim(receiver, layout.generation, Until(AtLeastBriefly(deadline)));
    EMBANK_RETURN_IF_ERROR(absl::IsDataLoss(claimed) ? LostNewcomer(receiver) : claimed);
    layout.members.push_back(receiver);
    ++layout.version;
    std::lock_guard lock(repair_mutex_);
    std::erase_if(leavers_, [&](const Leaver& leaver) { return leaver.member == receiver; });
  }
  const bool is_last = plan.size() == 1 || plan[1].from != plan[0].from;
  catalog_->move =
      Move{++catalog_->version, plan[0].partition, *layout.IndexOf(receiver.instance), is_last};
  work_done_ = 0;
  return absl::OkStatus();
}

Outcome Coordinator::SettleMove(Deadline deadline) {
  if (!catalog_->move) return Outcome::Done();
  const uint32_t from = catalog_->layout.OwnerOf(catalog_->move->partition);
  const absl::StatusOr<Outcome> word = Broadcast(*catalog_, AtLeastBriefly(deadline))[from];
  if (!word.ok()) return IsTransient(word.status()) ? Unfinished() : Outcome::Done(word.status());
  if (word->done) {
    EndMove(word->status);
    return Outcome::Done();
  }
  if (std::exchange(work_done_, word->progress) != word->progress) ++progress_;
  Outcome waiting = Unfinished();
  waiting.status.Update(word->status);
  return waiting;
}

void Coordinator::EndMove(const absl::Status& result) {
  const Move move = *std::exchange(catalog_->move, std::nullopt);
  Layout& layout = catalog_->layout;
  if (result.ok()) {
    layout = layout.WithOwner(move.partition, move.to);
    ++progress_;
    if (rebalancing_) ++rebalancing_->moved;
  } else {
    spdlog::warn("abandoned the move of partition {}: {}", move.partition,
                 std::string(result.message()));
    // After a planned restart or a silence it is tried again, until the caller gives up.
    if (rebalancing_ && !absl::IsAborted(result) && !IsTransient(result)) {
      rebalancing_->failure = absl::IsDataLoss(result) && !layout.HasPartitions(move.to)
                                  ? LostNewcomer(layout.members[move.to])
                                  : result;
    }
  }
  ++catalog_->version;
  DropEmptyMembers();
  Wake();
}

void Coordinator::DropEmptyMembers() {
  Layout& layout = catalog_->layout;
  for (auto member = static_cast<uint32_t>(layout.members.size()); member-- > 0;) {
    if (member == layout.coordinator || layout.HasPartitions(member)) continue;
    spdlog::info("shard {} has left the cluster", layout.members[member].address);
    std::lock_guard lock(repair_mutex_);
    leavers_.push_back({layout.members[member], After(options_.abandon_after)});
    layout = layout.Without(member);
    ++catalog_->version;
  }
}

Outcome Coordinator::Conclude(Deadline deadline) {
  if (Outcome delivered = Deliver(deadline); !delivered.done) return delivered;
  if (std::unique_lock lock(repair_mutex_); !leavers_.empty())
    return Outcome::Waiting(absl::OkStatus(), ++progress_);  // They are soon forgotten.
  Layout& layout = catalog_->layout;
  if (layout.HasPartitions(layout.coordinator)) return Outcome::Done();

  // Its last catalog, which it cannot take back. The successor then drops this shard.
  layout.coordinator = layout.OwnerOf(0);
  ++layout.version;
  ++catalog_->version;
  spdlog::info("handing over to shard {}", layout.members[layout.coordinator].address);
  Publish(*catalog_, AtLeastBriefly(deadline));
  return Outcome::Waiting(absl::OkStatus(), ++progress_);
}

}  // namespace embank
