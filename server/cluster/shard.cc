#include "server/cluster/shard.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/features.h"
#include "common/rows/simd.h"
#include "server/cluster/restored_tables.h"

namespace embank {
namespace {

Membership::State FirstState(const ShardOptions& options) {
  if (options.checkpoint != 0) return Membership::Unloaded{};
  if (!options.cluster_name.empty())
    return Membership::Outside{
        {}, absl::UnavailableError("it has not heard from etcd"), Phase::kStarting};
  if (options.lost_layout) return Membership::Lost{*options.lost_layout};
  return Membership::Blank{};
}

}  // namespace

Shard::Shard(ShardOptions options)
    : options_(std::move(options)),
      instance_(options_.instance != 0 ? options_.instance : RandomId()),
      budget_(options_.memory_limit),
      membership_(FirstState(options_)) {}

uint64_t Shard::generation() const {
  const std::shared_ptr<const Holdings> current = holdings();
  return current ? current->catalog.layout.generation : 0;
}

Phase Shard::phase() const {
  if (!CheckDevice().ok()) return Phase::kLost;
  MutexLock lock(mutex_);
  return membership_.phase();
}

std::shared_ptr<const Holdings> Shard::holdings() const {
  MutexLock lock(mutex_);
  return membership_.holdings();
}

absl::StatusOr<std::shared_ptr<const Holdings>> Shard::HoldingsOf(uint64_t generation) const {
  if (generation == 0) return absl::InvalidArgumentError("the request names no generation");
  EMBANK_RETURN_IF_ERROR(CheckDevice());
  MutexLock lock(mutex_);
  return membership_.HoldingsOf(generation);
}

// The leases come first, because a shard that has let go of its tables needs none. One that serves
// nothing may have left without knowing it, and so cannot say which tables there are.
absl::StatusOr<std::shared_ptr<const Holdings>> Shard::HoldingsForRows(uint64_t generation) const {
  const absl::Status leases = copy_state_.CheckLeases();
  EMBANK_ASSIGN_OR_RETURN(std::shared_ptr<const Holdings> current, HoldingsOf(generation));
  EMBANK_RETURN_IF_ERROR(leases);
  if (copy_state_.is_replicated() && !copies_.serves_any())
    return absl::FailedPreconditionError("it serves no partition");
  return current;
}

absl::StatusOr<Shard::Visit> Shard::Enter(uint64_t generation, Stay stay) {
  Visit visit{stay == Stay::kLong ? gate_.EnterForLong() : gate_.Enter(), nullptr};
  EMBANK_ASSIGN_OR_RETURN(visit.holdings, HoldingsForRows(generation));
  return visit;
}

absl::Status Shard::WithGateClosed(uint64_t generation,
                                   absl::FunctionRef<absl::Status(const Holdings&)> work) {
  EMBANK_RETURN_IF_ERROR(copy_state_.CheckLeases());  // Writes may be waiting for a backup.
  const Gate::Closed closed(gate_);
  EMBANK_ASSIGN_OR_RETURN(const std::shared_ptr<const Holdings> current,
                          HoldingsForRows(generation));
  return work(*current);
}

// Not during a move, whose sender has checked that the receiver suits the marks as they are.
void Shard::ForgetIdleWriters(absl::Duration lifetime) {
  rounds_.ForgetIdleRanks();
  MutexLock change(change_mutex_);
  const std::shared_ptr<const Holdings> current = holdings();
  if (!current || current->catalog.move) return;
  const int64_t time = std::max<int64_t>(WallSeconds() - absl::ToInt64Seconds(lifetime), 0);
  for (const auto& [id, table] : current->tables) table->marks().Expire(time);
}

absl::Status Shard::CheckDevice() const {
  const std::string device = options_.device->failure();
  const std::string entry = copy_state_.failure();
  if (device.empty() && entry.empty()) return absl::OkStatus();
  const std::string cause = device.empty()
                                ? "it could not apply a write: " + entry
                                : absl::StrCat(options_.device->name(), " failed: ", device);
  const std::string message = absl::StrCat("lost its rows when ", cause, "; restart it");
  std::call_once(failure_logged_, [&] { spdlog::error("this shard {}", message); });
  return copy_state_.has_a_last_copy() ? absl::DataLossError(message)
                                       : absl::UnavailableError(message);
}

ShardReport Shard::Report(const std::optional<std::string>& table_name) const {
  ShardReport report{.instance = instance_,
                     .advertised_address = options_.advertised_address,
                     .wanted_partitions = options_.wanted_partitions,
                     .layout = {},
                     .device = options_.device->name(),
                     .simd = ActiveSimdTarget(),
                     .memory_used = budget_.used(),
                     .memory_limit = budget_.limit(),
                     .tables = {},
                     .failure = std::string(CheckDevice().message()),
                     .checkpoint = options_.checkpoint,
                     .features = ShardFeatures(),
                     .time = WallSeconds(),
                     .waiting_bytes = rounds_.waiting_bytes(),
                     .has_cuts = !cuts_.empty()};
  // So that the rows are those of the layout. But the gate may be waiting for a failover.
  const Gate::Pass pass =
      copy_state_.is_replicated() ? gate_.EnterBy(After(absl::Milliseconds(100))) : gate_.Enter();
  MutexLock lock(mutex_);
  const std::shared_ptr<const Holdings> current = membership_.holdings();
  if (copy_state_.is_replicated()) {
    Protection& protection =
        report.protection.emplace(current ? *current->catalog.protection : Protection());
    protection.name = copy_state_.name();
    protection.zone = copy_state_.zone();
    protection.store_problem = copy_state_.store_problem();
  }
  if (!current) {
    membership_.DescribeAbsence(report);
    return report;
  }
  lock.Unlock();

  report.layout = current->CurrentLayout();
  report.restoring = current->catalog.restoring;
  report.lost = current->catalog.lost;
  // So that new clients can write even after a clock that was ahead has been set back.
  for (const auto& [id, table] : current->tables)
    report.time = std::max(report.time, table->marks().forgotten() + 1);
  for (const TableEntry& entry : current->catalog.tables) {
    if (!table_name || (!table_name->empty() && entry.spec.name != table_name)) continue;
    const StoredTable& table = *current->tables.at(entry.id);
    report.tables.push_back({entry, std::max(table.step(), entry.first_step), table.stored_rows(),
                             table.memory_used(), table.has_unfenced_clients(),
                             table.removed_rows()});
  }
  return report;
}

std::optional<int64_t> Shard::AvailableOnMachine() const {
  return options_.device->is_host() ? std::optional(options_.available_memory()) : std::nullopt;
}

absl::Status Shard::CheckInstance(uint64_t instance) const {
  if (instance == instance_) return absl::OkStatus();
  const auto own = holdings();
  const auto member = own ? own->catalog.layout.IndexOf(instance_) : std::nullopt;
  if (!member || !own->catalog.layout.IndexOf(instance)) return LostRowsError();
  return absl::FailedPreconditionError(absl::StrCat("it is the member that was at ",
                                                    own->catalog.layout.members[*member].address,
                                                    "; start it there"));
}

absl::Status Shard::Claim(uint64_t generation) {
  MutexLock change(change_mutex_);
  MutexLock lock(mutex_);
  return membership_.Claim(generation);
}

void Shard::Release(uint64_t generation) {
  MutexLock lock(mutex_);
  membership_.Release(generation);
}

absl::Status Shard::Adopt(const Catalog& catalog) {
  const Layout& layout = catalog.layout;
  if (catalog.protection && !copy_state_.is_replicated())
    return absl::FailedPreconditionError(
        "it was not started with --replicas 2, and its cluster was");
  MutexLock change(change_mutex_);
  MutexLock lock(mutex_);
  if (membership_.WasRemovedSince(catalog)) return absl::OkStatus();
  const uint64_t holder = membership_.TakenBy();
  std::shared_ptr<const Holdings> previous = membership_.holdings();
  lock.Unlock();

  const bool is_restore = holder != 0 && layout.Replaces(holder);
  if (holder != 0 && holder != layout.generation && !is_restore)
    return absl::FailedPreconditionError("it belongs to another cluster");
  const bool is_same_cluster = previous && !is_restore;
  if (is_same_cluster && previous->catalog.version >= catalog.version) return absl::OkStatus();
  const std::optional<uint32_t> member = layout.IndexOf(instance_);
  if (!member) return Leave(previous.get(), catalog);
  // So that it is settled which partitions it has.
  if (previous && is_restore && !catalog.lost.empty()) previous->StopMove();
  EMBANK_ASSIGN_OR_RETURN(Transition transition,
                          CarryOver(previous.get(), catalog, *member, memory()));
  Holdings& next = transition.next;

  Announce(is_same_cluster ? &previous->catalog.layout : nullptr, layout);
  const bool begins_move = !next.sender && !next.receiver;
  if (previous && begins_move) previous->StopMove();
  if (is_restore) cuts_.ForgetIf([](const StoredTable& /*table*/) { return true; });
  const bool has_new_mirror =
      previous && std::ranges::any_of(catalog.tables, [&](const TableEntry& entry) {
        return previous->FenceOf(entry.id).mirror != entry.mirror;
      });
  EMBANK_RETURN_IF_ERROR(ExchangeTables(std::move(previous), transition, *member));
  if (begins_move) PrepareMove(next, *member);
  if (catalog.pending && !next.builder) {
    TableSpec spec = catalog.pending->spec;
    // A restore overwrites every row of a dense table, so random initial values would be wasted.
    if (catalog.restoring && !spec.grow) spec.init = Constant{};
    next.builder = std::make_shared<TableBuilder>(spec, layout, *member, memory(),
                                                  ExtrasFor(*catalog.pending, catalog, *member));
  }
  const std::shared_ptr<Sender> sender = next.sender;
  Install(std::move(next));
  if (has_new_mirror) {
    const Gate::Closed after_the_old_ones_writes(gate_);
  }
  if (is_restore) rounds_.CancelAll(absl::AbortedError("a checkpoint is being restored"));
  if (sender) sender->Start();
  return absl::OkStatus();
}

// The version stays behind until the end, so after a failure the same catalog is tried again.
absl::Status Shard::ExchangeTables(std::shared_ptr<const Holdings> previous, Transition& transition,
                                   uint32_t member) {
  Holdings& next = transition.next;
  const bool same_generation =
      previous && previous->catalog.layout.generation == next.catalog.layout.generation;
  const bool allocates = transition.LacksTables() || !transition.refilled.empty() ||
                         (next.catalog.pending && !next.builder);
  if (previous && (allocates || !transition.gone.empty())) {
    Install(transition.Interim(*std::exchange(previous, nullptr)));
    departures_.Free(std::move(transition.gone), next,
                     transition.LacksTables() ? next.credit : nullptr);
  }
  if (transition.LacksTables() && !departures_.AreOver())
    return absl::UnavailableError("calls still use the tables that the restore replaces");

  EMBANK_RETURN_IF_ERROR(AllocateRestoredTables(next, member, memory()));
  if (!transition.refilled.empty()) {
    EMBANK_RETURN_IF_ERROR(
        next.catalog.protection
            ? copies_.EmptyLost(transition.refilled, next.catalog)
            : TakeOverLostPartitions(transition.refilled, next.catalog.layout, member, gate_));
  }
  // The restore looks at this, and then fences them by a new generation.
  if (!same_generation) departures_.ForgetUnfencedClients();
  for (const auto& [id, table] : next.tables) {
    if (departures_.HadUnfencedClients(id)) table->NoteUnfencedClient();
  }
  return absl::OkStatus();
}

absl::Status Shard::Leave(const Holdings* previous, const Catalog& catalog) {
  Release(catalog.layout.generation);
  if (previous == nullptr || previous->HasPartitions(instance_))
    return absl::InvalidArgumentError("the layout does not name this shard");
  previous->StopMove();
  cuts_.ForgetIf([](const StoredTable& /*table*/) { return true; });
  Become(Membership::Removed{catalog.layout, catalog.version});
  if (options_.on_membership) options_.on_membership(nullptr);
  spdlog::info("left the cluster, and can be stopped");
  return absl::OkStatus();
}

// `previous` is null if the shard is new to the layout's generation.
void Shard::Announce(const Layout* previous, const Layout& layout) {
  if (previous == nullptr) {
    spdlog::info("joined a cluster of {}, coordinated by {}",
                 Plural(std::ssize(layout.members), "shard"),
                 layout.members[layout.coordinator].address);
  }
  if (options_.on_membership && (previous == nullptr || previous->members != layout.members))
    options_.on_membership(&layout);
}

void Shard::PrepareMove(Holdings& holdings, uint32_t member) {
  const Catalog& catalog = holdings.catalog;
  if (!catalog.move) return;
  const uint32_t partition = catalog.move->partition;
  if (catalog.move->to == member)
    holdings.receiver = std::make_shared<Receiver>(move_context(), partition, holdings.tables);
  if (catalog.layout.OwnerOf(partition) == member) {
    holdings.sender =
        std::make_shared<Sender>(move_context(), catalog, holdings.tables, Sender::Stage::kCopying);
  }
}

void Shard::Install(Holdings holdings) {
  const auto next = std::make_shared<const Holdings>(std::move(holdings));
  if (!next->catalog.protection) return Become(Membership::Joined{next});
  const std::shared_ptr<const Holdings> old = this->holdings();  // It is not freed behind the gate.
  copies_.Follow(*next, [&] { Become(Membership::Joined{next}); });
}

void Shard::StandAside(Membership::Outside outside) {
  MutexLock change(change_mutex_);
  const std::shared_ptr<const Holdings> previous = holdings();
  Become(std::move(outside));
  if (!previous) return;
  copies_.ServeNothing();
  cuts_.ForgetIf([](const StoredTable& /*table*/) { return true; });
  rounds_.CancelAll(absl::FailedPreconditionError("it has left the cluster"));
  spdlog::info("left the cluster, and freed its rows");
}

void Shard::SetLoading() { BecomeUnlessJoined(Membership::Loading{}); }

void Shard::SetLoadFailed(const absl::Status& failure) {
  BecomeUnlessJoined(
      Membership::LoadFailed{absl::StrCat("cannot serve its checkpoint: ", failure.message())});
}

void Shard::Become(Membership::State state) {
  Membership::State old;  // It outlives the lock, because its tables take time to free.
  MutexLock lock(mutex_);
  old = membership_.Become(std::move(state));
  membership_changed_.NotifyAll();
}

void Shard::BecomeUnlessJoined(Membership::State state) {
  MutexLock lock(mutex_);
  if (!membership_.holdings()) membership_.Become(std::move(state));
}

Outcome Shard::WaitForWork(Deadline deadline) const {
  std::shared_ptr<const Holdings> current = holdings();
  if (current && current->sender) return current->sender->Wait(deadline);
  const std::shared_ptr<TableBuilder> builder = current ? current->builder : nullptr;
  if (!builder) return Outcome::Done();
  const Layout& layout = current->catalog.layout;
  const std::string name = "shard " + layout.members[layout.IndexOf(instance_).value_or(0)].address;
  current.reset();  // Waiting must not keep a dropped table alive.
  const Outcome outcome = builder->Wait(deadline);
  const absl::Status device = CheckDevice();
  return device.ok() ? outcome : Outcome::Done(About(name, device));
}

// The sender of a move may have got its catalog a moment earlier than this shard.
std::shared_ptr<const Holdings> Shard::WaitForVersion(uint64_t version) {
  const Deadline deadline = After(absl::Milliseconds(100));
  MutexLock lock(mutex_);
  for (bool has_time = true;; has_time = membership_changed_.WaitUntil(mutex_, deadline)) {
    std::shared_ptr<const Holdings> current = membership_.holdings();
    if (current && current->catalog.version >= version) return current;
    if (!has_time) return nullptr;
  }
}

absl::Status Shard::Receive(const Shipment& shipment) {
  const std::shared_ptr<const Holdings> current = WaitForVersion(shipment.move);
  if (!current) return absl::UnavailableError("it has not heard of the move");
  if (!current->receiver || current->catalog.move->number != shipment.move ||
      current->catalog.layout.generation != shipment.generation)
    return absl::AbortedError("the move is over");
  absl::Status taken = current->receiver->Take(shipment);
  EMBANK_RETURN_IF_ERROR(CheckDevice());
  return taken;
}

absl::Status Shard::Activate(uint64_t generation, uint64_t move) {
  const std::shared_ptr<const Holdings> current = holdings();
  if (!current || current->catalog.layout.generation != generation) return LostRowsError();
  // A move ends only on its sender's word, so this repeats an activation that has been answered.
  if (!current->receiver || current->catalog.move->number != move) return absl::OkStatus();
  return current->receiver->Activate();
}

void Shard::Halt() {
  MutexLock change(change_mutex_);
  if (const auto current = holdings(); current && current->sender) current->sender->Stop();
}

void Shard::Proceed() {
  MutexLock change(change_mutex_);
  if (const auto current = holdings(); current && current->sender) current->sender->Start();
}

}  // namespace embank
