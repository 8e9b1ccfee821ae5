#include "server/coordinator/coordinator.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include <absl/strings/str_join.h>
#include <spdlog/spdlog.h>

#include "common/base/random_id.h"
#include "common/base/text.h"
#include "server/coordinator/formation.h"
#include "server/coordinator/steps.h"

namespace embank {
namespace {

bool IsCoordinatorOf(const Shard& shard, const Layout& layout) {
  return layout.members[layout.coordinator].instance == shard.instance();
}

Outcome AnotherRestoreHasBegun() {
  return Outcome::Done(absl::AbortedError("another restore has begun meanwhile"));
}

}  // namespace

Coordinator::Coordinator(Shard& shard, Peers& peers, Options options)
    : shard_(shard),
      peers_(peers),
      publisher_(shard, peers, [this] { Wake(); }),
      leases_(options.staged_life),
      tables_(catalog_, publisher_, results_, leases_, options.abandon_after),
      rebalancer_(catalog_, publisher_, results_, shard, peers, options.abandon_after),
      repair_loop_(options.repair_interval, [this] { Repair(); }) {}

Outcome Coordinator::Form(std::vector<Member> members, uint32_t partitions, Deadline deadline) {
  const auto self = std::find_if(members.begin(), members.end(), [&](const Member& member) {
    return member.instance == shard_.instance();
  });
  if (self == members.end()) return Outcome::Done(absl::AbortedError("a shard has restarted"));
  if (absl::Status count = ValidateMemberCount(members.size(), partitions); !count.ok())
    return Outcome::Done(count);
  MutexLock lock(mutex_);
  if (shard_.holdings()) return Outcome::Done();

  const uint64_t generation = RandomId();
  Outcome claimed =
      ClaimMembers(shard_, peers_, members, generation, Until(StepDeadline(deadline)));
  if (!Succeeded(claimed)) return claimed;
  spdlog::warn("forming a new, empty cluster of {} partitions on {}", partitions,
               absl::StrJoin(members, ", ", [](std::string* out, const Member& member) {
                 out->append(member.address);
               }));
  const auto index = static_cast<uint32_t>(self - members.begin());
  catalog_ = Catalog{1, DealPartitions(generation, std::move(members), index, partitions), {}, {}};
  rebalancer_.Reset(0);
  publisher_.Publish(catalog_, deadline);  // Repairs reach any shard that this misses.
  return Outcome::Done();
}

Outcome Coordinator::Reform(const Reformation& reformation, Deadline deadline) {
  if (!IsCoordinatorOf(shard_, reformation.layout))
    return Outcome::Done(absl::FailedPreconditionError("a shard has restarted during the restore"));
  if (!mutex_.TryLockUntil(deadline)) return publisher_.Unfinished();
  MutexLock lock(mutex_, std::adopt_lock);
  if (Outcome begun = BeginRestore(reformation, deadline); !Succeeded(begun)) return begun;
  Outcome outcome = publisher_.Publish(catalog_, deadline);
  return outcome.done ? outcome : publisher_.Unfinished();
}

Outcome Coordinator::BeginRestore(const Reformation& reformation, Deadline deadline) {
  const auto& [layout, replaced, keeps_tables, staged, lost] = reformation;
  const bool in_charge = TakeCharge();
  if (in_charge && catalog_.layout.generation == layout.generation) return Outcome::Done();
  Catalog next{1, layout, {}, {}, true, {}, lost};
  if (keeps_tables) {
    if (in_charge) {
      if (Outcome awaited = rebalancer_.AwaitMove(deadline); !awaited.done) return awaited;
    }
    if (!in_charge || catalog_.move || !catalog_.layout.PlacesRowsAs(layout)) {
      return Outcome::Done(absl::FailedPreconditionError(
          "partitions moved while the checkpoint was being checked; run the restore again"));
    }
    next.tables = TablesExcept(catalog_, replaced);
  }
  absl::StatusOr<std::vector<TableEntry>> tables = WithStaged(next, staged);
  if (!tables.ok()) return Outcome::Done(tables.status());
  next.tables = *std::move(tables);
  const absl::Status adopted =
      About("shard " + layout.members[layout.coordinator].address, shard_.Adopt(next));
  if (!adopted.ok()) return {!IsTransient(adopted), adopted};
  spdlog::warn("restoring a checkpoint onto {}, and keeping {}",
               Plural(std::ssize(layout.members), "shard"),
               Plural(std::ssize(next.tables) - std::ssize(staged), "other table"));
  catalog_ = std::move(next);
  rebalancer_.Reset(0);
  results_.Clear();  // A restored table takes the ID of the one that it replaces.
  return Outcome::Done();
}

Outcome Coordinator::Stage(uint64_t generation, const Staging& staging, Deadline deadline) {
  return BetweenMoves(deadline, [&] {
    mutex_.AssumeHeld();
    if (generation != catalog_.layout.generation) return AnotherRestoreHasBegun();
    return tables_.Stage(staging, deadline);
  });
}

Outcome Coordinator::CreateTable(const TableEntry& table, IfExists if_exists, Deadline deadline) {
  return BetweenMoves(deadline, [&] {
    mutex_.AssumeHeld();
    return tables_.Create(table, if_exists, deadline);
  });
}

Outcome Coordinator::CancelCreate(uint64_t table_id, Deadline deadline) {
  return Exclusively(deadline, [&] {
    mutex_.AssumeHeld();
    return tables_.CancelCreate(table_id, deadline);
  });
}

Outcome Coordinator::DropTable(uint64_t table_id, Deadline deadline) {
  return BetweenMoves(deadline, [&] {
    mutex_.AssumeHeld();
    return tables_.Drop(table_id, deadline);
  });
}

Outcome Coordinator::Commit(uint64_t generation, const Commitment& commitment, Deadline deadline) {
  return BetweenMoves(deadline, [&] {
    mutex_.AssumeHeld();
    if (generation != catalog_.layout.generation) return AnotherRestoreHasBegun();
    const bool may_have_dealt_anew = catalog_.restoring;
    Outcome outcome = tables_.Commit(commitment, deadline);
    if (!may_have_dealt_anew || catalog_.restoring) return outcome;
    rebalancer_.DropEmptyMembers();
    return outcome.done ? publisher_.Deliver(catalog_, deadline) : outcome;
  });
}

Outcome Coordinator::Rebalance(uint64_t id, const Change& change, std::optional<uint64_t> asked_at,
                               Deadline deadline) {
  return Exclusively(deadline, [&] {
    mutex_.AssumeHeld();
    return rebalancer_.Rebalance(id, change, asked_at, deadline);
  });
}

bool Coordinator::IsInCharge() const {
  const auto holdings = shard_.holdings();
  return holdings && IsCoordinatorOf(shard_, holdings->catalog.layout);
}

Outcome Coordinator::Exclusively(Deadline deadline, absl::FunctionRef<Outcome()> operation) {
  if (!mutex_.TryLockUntil(deadline)) return publisher_.Unfinished();
  MutexLock lock(mutex_, std::adopt_lock);
  if (!TakeCharge()) return Outcome::Done(absl::FailedPreconditionError("not the coordinator"));
  return operation();
}

Outcome Coordinator::BetweenMoves(Deadline deadline, absl::FunctionRef<Outcome()> operation) {
  return Exclusively(deadline, [&] {
    mutex_.AssumeHeld();
    Outcome awaited = rebalancer_.AwaitMove(deadline);
    return Succeeded(awaited) ? operation() : awaited;
  });
}

bool Coordinator::TakeCharge() {
  const auto holdings = shard_.holdings();
  if (!holdings || !IsCoordinatorOf(shard_, holdings->catalog.layout)) return false;
  const Catalog& adopted = holdings->catalog;
  if (catalog_.layout.generation == adopted.layout.generation &&
      catalog_.version >= adopted.version) {
    return true;
  }
  catalog_ = adopted;
  rebalancer_.Reset(catalog_.layout.version);
  tables_.RestartTimers();
  if (!catalog_.move) rebalancer_.DropEmptyMembers();  // Such as the previous coordinator.
  return true;
}

// The catalog is sent without the lock, so that a silent shard does not hold up the operations.
void Coordinator::Repair() {
  if (const std::optional<Catalog> catalog = CleanUp()) publisher_.Repair(*catalog);
}

std::optional<Catalog> Coordinator::CleanUp() {
  MutexLock lock(mutex_);
  if (TakeCharge()) {
    tables_.DropExpiredPending();
    rebalancer_.AwaitMove(Clock::now());
    tables_.DropExpiredStaged();
    return catalog_;
  }
  // A member that has neither partitions nor a move is a coordinator that has handed over. It keeps
  // sending its last catalog, because nothing else tells its successor.
  const auto holdings = shard_.holdings();
  if (!holdings || holdings->catalog.move) return std::nullopt;
  const Layout& layout = holdings->catalog.layout;
  if (layout.HasPartitions(*layout.IndexOf(shard_.instance()))) return std::nullopt;
  return holdings->catalog;
}

}  // namespace embank
