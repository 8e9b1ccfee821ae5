#include "server/coordinator/coordinator.h"

#include <algorithm>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <embank/limits.h>
#include <spdlog/spdlog.h>

#include "common/base/random_id.h"
#include "common/base/text.h"
#include "common/model/spec.h"

namespace embank {
namespace {

constexpr size_t kRememberedResults = 4096;

const TableEntry* FindByName(const Catalog& catalog, const std::string& name) {
  for (const TableEntry& entry : catalog.tables) {
    if (entry.spec.name == name && !entry.staged) return &entry;
  }
  return nullptr;
}

bool Coordinates(const Shard& shard, const Catalog& catalog) {
  return catalog.layout.members[catalog.layout.coordinator].instance == shard.instance();
}

std::pair<uint64_t, uint64_t> NameOf(const Catalog& catalog) {
  return {catalog.layout.generation, catalog.version};
}

// Whether it has a move to see through, or a table that goes if its client falls silent.
bool NeedsTending(const Catalog& catalog) {
  const auto is_staged = [](const TableEntry& entry) { return entry.staged; };
  return catalog.move || catalog.pending ||
         (!catalog.restoring &&
          std::any_of(catalog.tables.begin(), catalog.tables.end(), is_staged));
}

}  // namespace

Coordinator::Coordinator(Shard& shard, Peers& peers, Options options)
    : shard_(shard),
      peers_(peers),
      options_(options),
      repair_thread_([this] { RepairUntilStopped(); }) {}

Coordinator::~Coordinator() {
  {
    std::lock_guard lock(repair_mutex_);
    stopping_ = true;
  }
  repair_wake_.notify_all();
  repair_thread_.join();
}

Outcome Coordinator::Form(std::vector<Member> members, uint32_t partitions, Deadline deadline) {
  const auto self = std::find_if(members.begin(), members.end(), [&](const Member& member) {
    return member.instance == shard_.instance();
  });
  if (self == members.end()) return Outcome::Done(absl::AbortedError("a shard has restarted"));
  if (absl::Status count = ValidateMemberCount(members.size(), partitions); !count.ok())
    return Outcome::Done(count);
  std::lock_guard lock(mutex_);
  if (shard_.snapshot()) return Outcome::Done();

  const uint64_t generation = RandomId();
  if (absl::Status claimed = ClaimAll(members, generation, deadline); !claimed.ok()) {
    spdlog::warn("gave up forming a cluster: {}", std::string(claimed.message()));
    if (IsTransient(claimed)) return Outcome::Waiting(claimed);
    if (absl::IsUnauthenticated(claimed) || absl::IsPermissionDenied(claimed))
      return Outcome::Done(About("one shard cannot call another", claimed));
    return Outcome::Done(absl::AbortedError(claimed.message()));
  }
  spdlog::warn("forming a new, empty cluster of {} partitions on {}", partitions,
               absl::StrJoin(members, ", ", [](std::string* out, const Member& member) {
                 out->append(member.address);
               }));
  const auto coordinator = static_cast<uint32_t>(self - members.begin());
  catalog_ = Catalog{1, DealPartitions(generation, members, coordinator, partitions), {}, {}};
  rebalanced_at_ = 0;
  Publish(*catalog_, AtLeastBriefly(deadline));  // Repairs reach any shard that this misses.
  return Outcome::Done();
}

// Claiming in the order of instances means that of two overlapping clusters, one always gets all.
absl::Status Coordinator::ClaimAll(std::vector<Member> members, uint64_t generation,
                                   Deadline deadline) {
  std::sort(members.begin(), members.end(),
            [](const Member& a, const Member& b) { return a.instance < b.instance; });
  const absl::Duration timeout = Until(AtLeastBriefly(deadline));
  std::vector<Member> asked;
  for (const Member& member : members) {
    absl::Status claimed = member.instance == shard_.instance()
                               ? About("shard " + member.address, shard_.Claim(generation))
                               : peers_.Claim(asked.emplace_back(member), generation, timeout);
    if (!claimed.ok()) {
      shard_.Release(generation);
      peers_.Release(asked, generation, timeout / 2);
      return claimed;
    }
  }
  return absl::OkStatus();
}

bool Coordinator::IsInCharge() const {
  const auto snapshot = shard_.snapshot();
  return snapshot && Coordinates(shard_, snapshot->catalog);
}

bool Coordinator::CatchUp() {
  const auto snapshot = shard_.snapshot();
  if (!snapshot || !Coordinates(shard_, snapshot->catalog)) return false;
  const Catalog& own = snapshot->catalog;
  if (catalog_ && catalog_->layout.generation == own.layout.generation &&
      catalog_->version >= own.version)
    return true;
  catalog_ = own;
  rebalanced_at_ = own.layout.version;
  rebalancing_.reset();
  pending_expiry_ = After(options_.abandon_after);
  for (const TableEntry& entry : own.tables) {
    if (entry.staged) Renew({entry.id});
  }
  if (!own.move) DropEmptyMembers();  // Such as its predecessor.
  return true;
}

void Coordinator::Wake() {
  std::lock_guard lock(repair_mutex_);
  repair_wanted_ = true;
  repair_wake_.notify_all();
}

Outcome Coordinator::Exclusively(Deadline deadline, absl::FunctionRef<Outcome()> operation) {
  // On the system clock, because GCC 12's ThreadSanitizer does not see a wait on the steady one.
  std::unique_lock lock(mutex_, absl::ToChronoTime(absl::Now() + Until(deadline)));
  if (!lock) return Unfinished();
  if (!CatchUp()) return Outcome::Done(absl::FailedPreconditionError("not the coordinator"));
  return operation();
}

Outcome Coordinator::BetweenMoves(Deadline deadline, absl::FunctionRef<Outcome()> operation) {
  return Exclusively(deadline, [&] {
    Outcome settled = SettleMove(deadline);
    return settled.done && settled.status.ok() ? operation() : settled;
  });
}

Outcome Coordinator::CreateTable(const TableEntry& table, IfExists if_exists, Deadline deadline) {
  return BetweenMoves(deadline, [&] {
    if (const std::optional<absl::Status> result = Recall(table.id)) return Outcome::Done(*result);
    if (catalog_->pending && catalog_->pending->id != table.id) return Unfinished();
    if (!catalog_->pending) {
      if (const std::optional<absl::Status> result = SettleWithoutBuilding(table, if_exists)) {
        Remember(table.id, *result);
        return Outcome::Done(*result);
      }
      catalog_->pending = table;
      work_done_ = 0;
      ++catalog_->version;
    }
    return Build(table, deadline);
  });
}

std::optional<absl::Status> Coordinator::SettleWithoutBuilding(const TableEntry& table,
                                                               IfExists if_exists) {
  const std::string subject = "table " + Quote(table.spec.name);
  for (const TableEntry& entry : catalog_->tables) {
    if (entry.id != table.id) continue;
    // An earlier coordinator may have created it, and taken the memory of that with it.
    if (entry.spec == table.spec) return absl::OkStatus();
    return absl::AlreadyExistsError(subject + ": its ID is in use");
  }
  const TableEntry* existing = FindByName(*catalog_, table.spec.name);
  if (existing == nullptr || (table.staged && if_exists == IfExists::kReplace)) {
    if (std::ssize(catalog_->tables) < kMaxTables) return std::nullopt;
    return absl::FailedPreconditionError(absl::StrCat(subject, ": the cluster has ", kMaxTables,
                                                      " tables, the most it can hold; drop one"));
  }
  if (if_exists == IfExists::kReplace) return std::nullopt;
  if (if_exists == IfExists::kFail) {
    return absl::AlreadyExistsError(subject +
                                    " already exists; open it, or set exist_ok or replace");
  }
  if (existing->spec == table.spec) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat(subject, " already exists with ",
                                               DescribeDifference(existing->spec, table.spec)));
}

Outcome Coordinator::Build(const TableEntry& table, Deadline deadline) {
  Outcome outcome = Publish(*catalog_, AtLeastBriefly(deadline));
  pending_expiry_ = After(options_.abandon_after);
  // While a shard is missing, what the others build brings no caller closer to the end.
  if (outcome.status.ok() && std::exchange(work_done_, outcome.progress) != outcome.progress) {
    ++progress_;
  }
  if (!outcome.done) return Unfinished();

  const TableEntry built = *std::exchange(catalog_->pending, std::nullopt);
  const TableEntry* replaced = FindByName(*catalog_, built.spec.name);
  if (outcome.status.ok()) {
    if (replaced != nullptr && !built.staged) {
      catalog_->tables.erase(catalog_->tables.begin() + (replaced - catalog_->tables.data()));
    }
    catalog_->tables.push_back(built);
    if (built.staged) Renew({built.id});
    spdlog::info("created table {}: {} x {}, {}", Quote(built.spec.name),
                 RowsToString(built.spec.rows), built.spec.dim,
                 built.spec.grow ? "growing" : FormatBytes(TableBytes(built.spec)));
  } else {
    if (replaced != nullptr && absl::IsResourceExhausted(outcome.status)) {
      outcome.status =
          absl::ResourceExhaustedError(absl::StrCat(outcome.status.message(),
                                                    ". The table it replaces stays until the new "
                                                    "one is whole; dropping it first makes room"));
    }
    spdlog::warn("did not create a table: {}", std::string(outcome.status.message()));
  }
  ++catalog_->version;
  Remember(table.id, outcome.status);
  Publish(*catalog_, AtLeastBriefly(deadline));
  return outcome;
}

Outcome Coordinator::CancelCreate(uint64_t table_id, Deadline deadline) {
  return Exclusively(deadline, [&] {
    if (const std::optional<absl::Status> result = Recall(table_id)) return Outcome::Done(*result);
    for (const TableEntry& entry : catalog_->tables) {
      if (entry.id == table_id) return Outcome::Done();
    }
    const absl::Status cancelled = absl::CancelledError("the creation was cancelled");
    Remember(table_id, cancelled);
    if (catalog_->pending && catalog_->pending->id == table_id) {
      AbandonPending();
      Publish(*catalog_, AtLeastBriefly(deadline));
    }
    return Outcome::Done(cancelled);
  });
}

Outcome Coordinator::DropTable(uint64_t table_id, Deadline deadline) {
  return BetweenMoves(deadline, [&] {
    auto& tables = catalog_->tables;
    const auto found = std::find_if(tables.begin(), tables.end(),
                                    [&](const TableEntry& entry) { return entry.id == table_id; });
    if (found != tables.end()) {
      spdlog::info("dropped table {}", Quote(found->spec.name));
      tables.erase(found);
      ++catalog_->version;
    }
    return Deliver(deadline);
  });
}

// Waits for every shard to have the catalog, but not for another client's pending table.
Outcome Coordinator::Deliver(Deadline deadline) {
  Publish(*catalog_, AtLeastBriefly(deadline));
  std::unique_lock lock(repair_mutex_);
  if (delivered_ == NameOf(*catalog_)) return Outcome::Done();
  lock.unlock();
  return Unfinished();
}

Outcome Coordinator::Reform(const Layout& layout,
                            const std::optional<std::vector<std::string>>& replaced,
                            Deadline deadline) {
  if (layout.members[layout.coordinator].instance != shard_.instance()) {
    return Outcome::Done(absl::FailedPreconditionError("a shard has restarted during the restore"));
  }
  std::unique_lock lock(mutex_, absl::ToChronoTime(absl::Now() + Until(deadline)));
  if (!lock) return Unfinished();
  const bool in_charge = CatchUp();
  if (!in_charge || catalog_->layout.generation != layout.generation) {
    Catalog next{1, layout, {}, {}, true};
    if (replaced) {
      if (Outcome settled = in_charge ? SettleMove(deadline) : Outcome::Done(); !settled.done)
        return settled;
      if (!in_charge || catalog_->move || !catalog_->layout.PlacesRowsAs(layout)) {
        return Outcome::Done(absl::FailedPreconditionError(
            "partitions moved while the checkpoint was being checked; run the restore again"));
      }
      std::copy_if(catalog_->tables.begin(), catalog_->tables.end(),
                   std::back_inserter(next.tables), [&](const TableEntry& entry) {
                     return !entry.staged && std::find(replaced->begin(), replaced->end(),
                                                       entry.spec.name) == replaced->end();
                   });
    }
    if (const absl::Status adopted = shard_.Adopt(next); !adopted.ok()) {
      return Outcome::Done(About("shard " + layout.members[layout.coordinator].address, adopted));
    }
    spdlog::warn("restoring a checkpoint onto {}, and keeping {}",
                 Plural(std::ssize(layout.members), "shard"),
                 Plural(std::ssize(next.tables), "other table"));
    catalog_ = std::move(next);
    rebalanced_at_ = 0;
    rebalancing_.reset();
    results_.clear();  // A restored table takes the ID of the one that it replaces.
  }
  Outcome outcome = Publish(*catalog_, AtLeastBriefly(deadline));
  return outcome.done ? outcome : Unfinished();
}

Outcome Coordinator::Commit(uint64_t generation, const std::vector<uint64_t>& table_ids,
                            IfExists if_exists, Deadline deadline) {
  return BetweenMoves(deadline, [&] {
    if (generation != catalog_->layout.generation)
      return Outcome::Done(absl::AbortedError("another restore has begun meanwhile"));
    if (const absl::Status status = Unstage(table_ids, if_exists); !status.ok())
      return Outcome::Done(status);
    return Deliver(deadline);
  });
}

absl::Status Coordinator::Unstage(const std::vector<uint64_t>& table_ids, IfExists if_exists) {
  Catalog next = *catalog_;
  bool changed = std::exchange(next.restoring, false);
  for (const uint64_t id : table_ids) {
    const auto found = std::find_if(next.tables.begin(), next.tables.end(),
                                    [&](const TableEntry& entry) { return entry.id == id; });
    if (found == next.tables.end())
      return absl::NotFoundError("it was dropped, because its client was silent for too long");
    if (!found->staged) continue;
    const TableEntry* existing = FindByName(next, found->spec.name);
    if (existing != nullptr && if_exists != IfExists::kReplace) {
      return absl::AlreadyExistsError("another table has taken its name meanwhile");
    }
    found->staged = false;
    if (existing != nullptr)
      next.tables.erase(next.tables.begin() + (existing - next.tables.data()));
    changed = true;
  }
  next.version += changed ? 1 : 0;
  catalog_ = std::move(next);
  return absl::OkStatus();
}

void Coordinator::Renew(const std::vector<uint64_t>& table_ids) {
  std::lock_guard lock(repair_mutex_);
  absl::erase_if(renewed_until_, [](const auto& entry) { return entry.second < Clock::now(); });
  for (const uint64_t id : table_ids) renewed_until_[id] = After(options_.staged_life);
}

void Coordinator::DropLapsedTables() {
  if (catalog_->restoring || catalog_->move) return;
  std::lock_guard lock(repair_mutex_);
  catalog_->version += std::erase_if(catalog_->tables, [&](const TableEntry& entry) {
    const auto found = renewed_until_.find(entry.id);
    const bool lapsed =
        entry.staged && (found == renewed_until_.end() || found->second < Clock::now());
    if (lapsed) spdlog::warn("abandoned the unfinished import of table {}", Quote(entry.spec.name));
    return lapsed;
  });
}

Outcome Coordinator::Unfinished() {
  std::lock_guard lock(repair_mutex_);
  return Outcome::Waiting(obstacle_, progress_);
}

void Coordinator::AbandonPending() {
  spdlog::warn("abandoned the unfinished table {}", Quote(catalog_->pending->spec.name));
  catalog_->pending.reset();
  ++catalog_->version;
}

void Coordinator::Remember(uint64_t table_id, const absl::Status& result) {
  results_.emplace_back(table_id, result);
  if (results_.size() > kRememberedResults) results_.pop_front();
}

std::optional<absl::Status> Coordinator::Recall(uint64_t table_id) const {
  for (const auto& [id, result] : results_) {
    if (id == table_id) return result;
  }
  return std::nullopt;
}

std::vector<absl::StatusOr<Outcome>> Coordinator::Broadcast(const Catalog& catalog,
                                                            Deadline deadline) {
  const uint32_t self = *catalog.layout.IndexOf(shard_.instance());
  std::vector<Member> others = catalog.layout.members;
  others.erase(others.begin() + self);
  const size_t other_members = others.size();
  std::unique_lock lock(repair_mutex_);
  std::erase_if(leavers_, [](const Leaver& leaver) { return leaver.forget_at < Clock::now(); });
  for (const Leaver& leaver : leavers_) {
    if (!catalog.layout.IndexOf(leaver.member.instance)) others.push_back(leaver.member);
  }
  lock.unlock();

  const absl::Status adopted = shard_.Adopt(catalog);
  std::vector<absl::StatusOr<Outcome>> outcomes = peers_.Sync(others, catalog, Until(deadline));

  lock.lock();
  for (size_t i = other_members; i < others.size(); ++i) {
    if (IsTransient(outcomes[i].status())) continue;
    std::erase_if(leavers_, [&](const Leaver& leaver) { return leaver.member == others[i]; });
  }
  outcomes.resize(other_members);
  obstacle_ = absl::OkStatus();
  for (const absl::StatusOr<Outcome>& outcome : outcomes) {
    if (IsTransient(outcome.status())) obstacle_.Update(outcome.status());
  }
  if (obstacle_.ok() &&
      (delivered_.first != catalog.layout.generation || delivered_.second < catalog.version))
    delivered_ = NameOf(catalog);
  if (!obstacle_.ok() || !leavers_.empty() || NeedsTending(catalog)) {
    repair_wanted_ = true;
    repair_wake_.notify_all();
  }
  lock.unlock();

  // Once another shard has failed, waiting for this one's build would be wasted.
  const bool worth_waiting = catalog.move || Combine(outcomes).status.ok();
  outcomes.insert(outcomes.begin() + self,
                  adopted.ok() ? absl::StatusOr<Outcome>(
                                     shard_.WaitForWork(worth_waiting ? deadline : Clock::now()))
                               : adopted);
  return outcomes;
}

Outcome Coordinator::Publish(const Catalog& catalog, Deadline deadline) {
  return Combine(Broadcast(catalog, deadline));
}

std::optional<Catalog> Coordinator::Tend() {
  std::lock_guard lock(mutex_);
  if (CatchUp()) {
    if (catalog_->pending && Clock::now() > pending_expiry_) AbandonPending();
    SettleMove(Clock::now());
    DropLapsedTables();
    return catalog_;
  }
  // A member that has neither partitions nor a move has handed over, and its successor must hear
  // so.
  const auto snapshot = shard_.snapshot();
  if (!snapshot || snapshot->catalog.move) return std::nullopt;
  const Layout& layout = snapshot->catalog.layout;
  if (layout.HasPartitions(*layout.IndexOf(shard_.instance()))) return std::nullopt;
  return snapshot->catalog;
}

// Sleeps for good while nothing is amiss, so that an idle shard uses no CPU.
void Coordinator::RepairUntilStopped() {
  while (true) {
    std::unique_lock repair(repair_mutex_);
    repair_wake_.wait(repair, [this] { return stopping_ || repair_wanted_; });
    if (repair_wake_.wait_until(repair, After(options_.repair_interval),
                                [this] { return stopping_; })) {
      return;
    }
    repair_wanted_ = false;
    repair.unlock();

    const std::optional<Catalog> catalog = Tend();
    if (!catalog) continue;
    repair.lock();
    repair_wanted_ = repair_wanted_ || NeedsTending(*catalog);
    const bool owed = delivered_ != NameOf(*catalog) || !leavers_.empty();
    repair.unlock();
    if (owed) Publish(*catalog, After(kLongestControlWait));
  }
}

}  // namespace embank
