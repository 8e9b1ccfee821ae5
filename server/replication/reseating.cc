#include "server/replication/reseating.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/coordinator/steps.h"
#include "server/failover/placement.h"
#include "server/replication/catalogs.h"

namespace embank {
namespace {

using failover::Seat;

bool IsRemoved(const Seat& seat, const MemberChange& change) {
  return (seat.instance != 0 && std::ranges::count(change.remove, seat.instance) > 0) ||
         std::ranges::count(change.remove_addresses, seat.address) > 0;
}

bool IsFor(const Seat& seat, const Member& shard) {
  return seat.instance == shard.instance || seat.address == shard.address;
}

// Returns whether that has changed anything.
bool Reseat(std::vector<Seat>& seats, const MemberChange& change) {
  const std::vector<Seat> before = seats;
  for (const Member& shard : change.add) {
    const auto seat =
        std::ranges::find_if(seats, [&](const Seat& one) { return IsFor(one, shard); });
    if (seat == seats.end()) {
      seats.push_back({shard.address});
    } else if (seat->leaving) {
      seat->leaving = seat->settled = false;
    }
  }
  for (Seat& seat : seats) seat.leaving = seat.leaving || IsRemoved(seat, change);
  return seats != before;
}

}  // namespace

absl::StatusOr<std::vector<ShardReport>> DescribeFellows(SharedNode& node, Peers& peers,
                                                         std::span<const Member> shards,
                                                         Deadline deadline) {
  std::vector<Member> others(shards.begin(), shards.end());
  std::erase_if(others, [&](const Member& one) { return one.instance == node.shard().instance(); });
  std::vector<absl::StatusOr<ShardReport>> answers =
      peers.Describe(others, Until(StepDeadline(deadline)));
  std::vector<ShardReport> reports;
  for (auto answer = answers.begin(); const Member& shard : shards) {
    EMBANK_ASSIGN_OR_RETURN(ShardReport report, shard.instance == node.shard().instance()
                                                    ? node.shard().Report(std::nullopt)
                                                    : std::move(*answer++));
    if (!report.protection || report.protection->name != node.name()) {
      return absl::FailedPreconditionError(
          absl::StrCat("shard ", shard.address, " was not started with --replicas 2 and --name ",
                       Quote(node.name())));
    }
    if (!report.failure.empty())
      return absl::FailedPreconditionError(
          absl::StrCat("shard ", shard.address, " ", report.failure));
    reports.push_back(std::move(report));
  }
  return reports;
}

absl::Status Reseating::Check(const MemberChange& change, Deadline deadline) {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<ShardReport> added,
                          DescribeFellows(node_, peers_, change.add, deadline));
  const SharedNode::Access node(node_);
  if (!node->roster()) return absl::UnavailableError("it has left the cluster");
  std::vector<Seat> seats = node->roster()->seats;
  const std::vector<failover::Sight> sights = node->Sights(BootTime());
  Reseat(seats, change);
  int64_t staying = std::ssize(seats) - std::ssize(sights);
  double room = 0;  // Less what all the copies take.
  for (const ShardReport& report : added) {
    if (!report.layout) room += static_cast<double>(report.memory_limit);
  }
  for (size_t seat = 0; seat < sights.size(); ++seat) {
    if (seats[seat].instance == 0 || sights[seat].beat == nullptr) continue;
    const failover::Health& health = sights[seat].beat->health;
    room +=
        static_cast<double>(health.memory_free - (seats[seat].leaving ? health.memory_limit : 0));
    staying += seats[seat].leaving ? 0 : 1;
  }
  EMBANK_RETURN_IF_ERROR(ValidateMemberCount(staying, node->roster()->partitions.size()));
  // A vacant seat may still be filled, but copies can move only to members.
  const int64_t left =
      change.remove.empty() ? std::ranges::count(seats, false, &Seat::leaving) : staying;
  if (left < 2 && !(change.remove.empty() && change.remove_addresses.empty()))
    return absl::FailedPreconditionError(
        "two copies need two shards, so not that many can be removed");
  if (change.remove.empty() || room >= 0) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the other shards lack ", FormatBytes(-room),
                   " for two copies of the rows, so nothing was moved"));
}

Outcome Reseating::Rebalance(uint64_t id, const MemberChange& change,
                             std::optional<uint64_t> asked_at, Deadline deadline) {
  if (const std::optional<absl::Status> result = results_.Find(id)) return Outcome::Done(*result);
  if (begun_ != id) {
    if (asked_at && *asked_at < oldest_accepted_version_)
      return Outcome::Done(absl::OutOfRangeError("the request is older than the last rebalancing"));
    if (absl::Status fit = Check(change, deadline); !fit.ok())
      return {!IsTransient(fit), std::move(fit), publisher_.progress()};
    const auto edit = [change](failover::Roster& next) { return Reseat(next.seats, change); };
    const auto is_over = [change](const failover::Roster& roster) {
      std::vector<Seat> seats = roster.seats;
      return !Reseat(seats, change);
    };
    if (!node_.Change({edit, is_over}, StepDeadline(deadline))) {
      publisher_.NoteWaitForStore();
      return publisher_.Unfinished();
    }
    begun_ = id;
    without_room_since_.reset();
  }
  Outcome outcome = Await(change, deadline);
  if (!outcome.done) return outcome;
  results_.Add(id, outcome.status);
  if (const failover::SharedRoster roster = node_.roster())
    oldest_accepted_version_ = roster->layout_version;
  return outcome;
}

Outcome Reseating::Await(const MemberChange& change, Deadline deadline) {
  const auto is_unfinished = [&](const Seat& seat) {
    const auto is_its = [&](const Member& shard) { return IsFor(seat, shard); };
    return seat.leaving ? IsRemoved(seat, change)
                        : !seat.settled && std::ranges::any_of(change.add, is_its);
  };
  failover::SharedRoster roster;
  {
    SharedNode::Access node(node_);
    while ((roster = node->roster()) && std::ranges::any_of(roster->seats, is_unfinished) &&
           roster->coordinator == node_.shard().instance() &&
           node.Wait(SharedNode::kRoster, deadline)) {
      if (node->roster() != roster) publisher_.NoteProgress();
    }
  }
  if (!roster) return publisher_.Unfinished();
  const auto unfinished = std::ranges::find_if(roster->seats, is_unfinished);
  if (unfinished == roster->seats.end()) {
    // So that the caller then finds the new layout on this shard.
    const absl::Status adopted = node_.shard().WaitForVersion(roster->version)
                                     ? absl::OkStatus()
                                     : absl::UnavailableError("it is behind");
    return {adopted.ok(), adopted, publisher_.progress()};
  }

  // A shard that has just been relieved of copies takes a moment to free them.
  if (!roster->lacks_room || !unfinished->leaving)
    without_room_since_.reset();
  else if (!without_room_since_)
    without_room_since_ = Clock::now();
  else if (absl::FromChrono(Clock::now() - *without_room_since_) > node_.lease())
    return GiveUpRemoving(deadline);

  publisher_.NoteWaitForStore();
  Outcome outcome = publisher_.Unfinished();
  if (unfinished->instance == 0)
    outcome.status.Update(
        absl::UnavailableError("shard " + unfinished->address + " has not joined"));
  outcome.unmoved = std::max<int64_t>(failover::MisplacedPrimaries(*roster), 1);
  return outcome;
}

Outcome Reseating::GiveUpRemoving(Deadline deadline) {
  const auto edit = [](failover::Roster& next) {
    for (Seat& seat : next.seats) seat.leaving = false;
    return true;
  };
  const auto is_over = [](const failover::Roster& roster) {
    return std::ranges::none_of(roster.seats, &Seat::leaving);
  };
  node_.Change({edit, is_over}, StepDeadline(deadline));
  return Outcome::Done(absl::ResourceExhaustedError(
      "the other shards have no room for two copies of the rows, so the shard stays; use more "
      "shards, or give them more memory"));
}

}  // namespace embank
