#include "server/replication/replicated_control.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/coordinator/steps.h"
#include "server/replication/catalogs.h"

namespace embank {
namespace {

Outcome OutcomeOfFailure(const absl::Status& failure) { return {!IsTransient(failure), failure}; }

// Only the coordinator gives salts.
std::vector<TableEntry> Unsalted(std::vector<TableEntry> tables) {
  for (TableEntry& table : tables) table.salt = 0;
  return tables;
}

absl::Status BeginGeneration(failover::Roster& roster, const Control::Reformation& reformation,
                             const std::vector<failover::Seat>& seats) {
  if (!roster.contents || !reformation.layout.Replaces(roster.contents->layout.generation))
    return absl::AbortedError("another restore has begun meanwhile");
  Catalog next{1, reformation.layout, {}, {}, true, {}, reformation.lost};
  if (reformation.keeps_tables) next.tables = TablesExcept(*roster.contents, reformation.replaced);
  EMBANK_ASSIGN_OR_RETURN(next.tables, WithStaged(next, Unsalted(reformation.staged)));
  AddSalts(next, *roster.contents);
  return Refound(roster, next, seats, reformation.keeps_tables);
}

}  // namespace

ReplicatedControl::ReplicatedControl(SharedNode& node, Peers& peers, Role& own)
    : node_(node),
      peers_(peers),
      leases_(Options().staged_life),
      publisher_(node, peers, own, catalog_),
      tables_(catalog_, publisher_, results_, leases_, Options().abandon_after),
      reseating_(node, peers, publisher_, results_) {}

absl::StatusOr<std::vector<failover::Seat>> ReplicatedControl::SeatsFor(
    const std::vector<Member>& members, Deadline deadline) {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<ShardReport> reports,
                          DescribeFellows(node_, peers_, members, deadline));
  std::vector<failover::Seat> seats;
  for (size_t i = 0; i < members.size(); ++i) {
    if (reports[i].instance != members[i].instance)
      return absl::AbortedError("a shard has restarted");
    if (std::ranges::count(seats, members[i].address, &failover::Seat::address) > 0)
      return absl::InvalidArgumentError("two shards have the address " + members[i].address);
    seats.push_back({members[i].address, members[i].instance, reports[i].protection->zone,
                     std::max<int64_t>(reports[i].memory_limit, 1), false, true});
  }
  return seats;
}

// The store decides between two clients that form the cluster at once, so no shard is claimed.
Outcome ReplicatedControl::Form(const std::vector<Member>& members, uint32_t partitions,
                                Deadline deadline) {
  const auto self = std::ranges::find(members, node_.shard().instance(), &Member::instance);
  if (self == members.end()) return Outcome::Done(absl::AbortedError("a shard has restarted"));
  if (absl::Status count = ValidateMemberCount(members.size(), partitions); !count.ok())
    return Outcome::Done(count);
  MutexLock lock(mutex_);
  if (!node_.roster()) {
    const absl::StatusOr<std::vector<failover::Seat>> seats = SeatsFor(members, deadline);
    if (!seats.ok()) return OutcomeOfFailure(seats.status());
    const Layout layout = DealPartitions(RandomId(), members, self - members.begin(), partitions);
    const auto edit = [layout, seats = *seats](failover::Roster& next) {
      if (next.cluster != 0) return false;
      Found(next, layout, seats);
      return true;
    };
    if (!node_.Change({edit, [](const failover::Roster&) { return true; }, false},
                      StepDeadline(deadline))) {
      publisher_.NoteWaitForStore();
      return publisher_.Unfinished();
    }
    if (const auto roster = node_.roster(); roster && roster->cluster == layout.generation) {
      spdlog::warn("formed a new, empty cluster of {} partitions with two copies, on {}",
                   partitions, Plural(std::ssize(members), "shard"));
    }
  }
  publisher_.AskMembers(deadline);
  return Outcome::Done();
}

// A client's plan may be from before a failover, which has since made the loss good.
absl::Status ReplicatedControl::CheckNothingIsGivenUp(const Reformation& reformation) {
  const SharedNode::Access node(node_);
  if (reformation.keeps_tables || !node->roster()) return absl::OkStatus();
  const failover::Roster& roster = *node->roster();
  const std::vector<failover::Sight> sights = node->Sights(BootTime());
  const auto lives = [&](const failover::Copies& copies) {
    return sights[*roster.SeatOf(copies.primary)].is_fresh ||
           (copies.backup != 0 && sights[*roster.SeatOf(copies.backup)].is_fresh);
  };
  const auto is_needless = [&](uint32_t partition) {
    return partition < roster.partitions.size() && lives(roster.partitions[partition]) &&
           !std::ranges::binary_search(roster.contents->lost, partition);
  };
  if (std::ranges::none_of(reformation.lost, is_needless) &&
      (!std::ranges::all_of(roster.partitions, lives) ||
       TablesExcept(*roster.contents, reformation.replaced).empty()))
    return absl::OkStatus();
  return absl::AlreadyExistsError(  // Which makes the client plan again.
      "this restore would give up rows that still have a copy; run it again once `embank status "
      "--wait` succeeds");
}

Outcome ReplicatedControl::BeginRestore(const Reformation& reformation, Deadline deadline) {
  const auto has_begun = [generation =
                              reformation.layout.generation](const failover::SharedRoster& roster) {
    return roster && roster->contents->layout.generation == generation;
  };
  const failover::SharedRoster roster = node_.roster();
  if (has_begun(roster)) return Outcome::Done();
  if (!roster) return Outcome::Waiting(absl::UnavailableError("it has not heard from etcd"));
  absl::StatusOr<std::vector<failover::Seat>> seats = std::vector<failover::Seat>();
  if (!reformation.keeps_tables) seats = SeatsFor(reformation.layout.members, deadline);
  if (!seats.ok()) return OutcomeOfFailure(seats.status());
  const auto attempt = [reformation, seats = *seats](failover::Roster roster) {
    ++roster.version;
    return BeginGeneration(roster, reformation, seats);
  };
  absl::Status status = CheckNothingIsGivenUp(reformation);
  status.Update(attempt(*roster));
  if (!status.ok()) return Outcome::Done(status);

  const auto edit = [reformation, seats = *seats](failover::Roster& next) {
    return BeginGeneration(next, reformation, seats).ok();
  };
  node_.Change({edit, [attempt](const failover::Roster& now) { return !attempt(now).ok(); }, false},
               StepDeadline(deadline));
  if (!has_begun(node_.roster())) {
    publisher_.NoteWaitForStore();
    return publisher_.Unfinished();
  }
  spdlog::warn("restoring a checkpoint onto {}",
               Plural(std::ssize(reformation.layout.members), "shard"));
  return Outcome::Done();
}

Outcome ReplicatedControl::Reform(const Reformation& reformation, Deadline deadline) {
  const Layout& layout = reformation.layout;
  if (layout.members[layout.coordinator].instance != node_.shard().instance())
    return Outcome::Done(absl::FailedPreconditionError("a shard has restarted during the restore"));
  if (!mutex_.TryLockUntil(deadline)) return publisher_.Unfinished();
  MutexLock lock(mutex_, std::adopt_lock);
  if (Outcome begun = BeginRestore(reformation, deadline); !Succeeded(begun)) return begun;
  Outcome outcome = Combine(publisher_.AskMembers(deadline));
  return outcome.done ? outcome : publisher_.Unfinished();
}

Outcome ReplicatedControl::Stage(uint64_t generation, const Staging& staging, Deadline deadline) {
  return Destructively(generation, deadline, [&] {
    return tables_.Stage({Unsalted(staging.tables), staging.counted, staging.spare_bytes},
                         deadline);
  });
}

Outcome ReplicatedControl::CreateTable(const TableEntry& table, IfExists if_exists,
                                       Deadline deadline) {
  return Exclusively(0, deadline,
                     [&] { return tables_.Create(Unsalted({table})[0], if_exists, deadline); });
}

Outcome ReplicatedControl::CancelCreate(uint64_t table_id, Deadline deadline) {
  return Exclusively(0, deadline, [&] { return tables_.CancelCreate(table_id, deadline); });
}

Outcome ReplicatedControl::DropTable(uint64_t table_id, Deadline deadline) {
  return Destructively(0, deadline, [&] { return tables_.Drop(table_id, deadline); });
}

Outcome ReplicatedControl::Commit(uint64_t generation, const Commitment& commitment,
                                  Deadline deadline) {
  return Destructively(generation, deadline, [&] { return tables_.Commit(commitment, deadline); });
}

Outcome ReplicatedControl::Rebalance(uint64_t id, const Change& change,
                                     std::optional<uint64_t> asked_at, Deadline deadline) {
  return Exclusively(0, deadline,
                     [&] { return reseating_.Rebalance(id, change, asked_at, deadline); });
}

bool ReplicatedControl::IsInCharge() const {
  const failover::SharedRoster roster = node_.roster();
  return roster && roster->coordinator == node_.shard().instance();
}

void ReplicatedControl::Repair() {
  Exclusively(0, Clock::now(), [&] {
    tables_.DropExpiredPending();
    tables_.DropExpiredStaged();
    tables_.DropRestoredIfRefused();
    return Outcome::Done();
  });
}

Outcome ReplicatedControl::Destructively(uint64_t generation, Deadline deadline,
                                         absl::FunctionRef<Outcome()> operation) {
  return Exclusively(generation, deadline, [&] {
    if (node_.ReachesStore(StepDeadline(deadline))) return operation();
    publisher_.NoteWaitForStore();
    return publisher_.Unfinished();
  });
}

// What an operation has decided before its commit is forgotten if another coordinator comes
// between.
Outcome ReplicatedControl::Exclusively(uint64_t generation, Deadline deadline,
                                       absl::FunctionRef<Outcome()> operation) {
  if (!mutex_.TryLockUntil(deadline)) return publisher_.Unfinished();
  MutexLock lock(mutex_, std::adopt_lock);
  const failover::SharedRoster roster = node_.roster();
  if (!roster || roster->coordinator != node_.shard().instance())
    return Outcome::Done(absl::FailedPreconditionError("not the coordinator"));
  if (publisher_.TakeCharge(*roster)) {
    results_.Clear();
    tables_.RestartTimers();
  }
  if (generation != 0 && generation != catalog_.layout.generation)
    return Outcome::Done(absl::AbortedError("another restore has begun meanwhile"));
  if (!publisher_.Commit(deadline)) {
    tables_.RestartTimers();
    return publisher_.Unfinished();
  }
  Outcome outcome = operation();
  return !outcome.done || publisher_.Commit(deadline) ? outcome : publisher_.Unfinished();
}

}  // namespace embank
