#include "server/cluster/shard.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/rows/simd.h"

namespace embank {
namespace {

constexpr absl::Duration kClaimLife = absl::Seconds(10);

absl::Status LostRows() {
  return absl::DataLossError(
      "restarted and lost its rows; run `embank restore DIR`, or restart every shard to begin "
      "anew, with any --data-dir emptied");
}

// Whether a shard with `catalog` answers a call that names `generation`.
absl::Status CheckGeneration(const Catalog& catalog, uint64_t generation) {
  const Layout& layout = catalog.layout;
  if (generation ==
      (catalog.restoring ? RestorersGeneration(layout.generation) : layout.generation))
    return absl::OkStatus();
  if (catalog.restoring && generation == layout.generation) {
    return absl::AbortedError(
        "a restore is under way, or was cut short; wait for it to end, or run `embank restore DIR` "
        "again");
  }
  // Even of a generation that is no ancestor: if every shard restarted, none remembered it.
  if (!layout.ancestors.empty()) {
    return absl::AbortedError(
        "a checkpoint has been restored since this client connected; call reconnect()");
  }
  return LostRows();
}

std::vector<uint32_t> PartitionsOf(uint64_t instance, const Layout& layout) {
  const std::optional<uint32_t> member = layout.IndexOf(instance);
  return member ? layout.PartitionsOf(*member) : std::vector<uint32_t>();
}

void EndMove(const Shard::Snapshot& snapshot) {
  if (snapshot.sender) snapshot.sender->Stop();
  if (snapshot.receiver) snapshot.receiver->Stop();
}

}  // namespace

bool Shard::Snapshot::HasMoved() const {
  return (sender && sender->has_given_up()) ||
         (receiver && receiver->stage() == Receiver::Stage::kActive);
}

Layout Shard::Snapshot::CurrentLayout() const {
  return HasMoved() ? catalog.layout.WithOwner(catalog.move->partition, catalog.move->to)
                    : catalog.layout;
}

std::shared_ptr<StoredTable> Shard::Snapshot::Find(uint64_t table_id) const {
  if (const auto found = tables.find(table_id); found != tables.end()) return found->second;
  return IsBuilding(table_id) ? builder->table() : nullptr;
}

bool Shard::Snapshot::IsStaged(uint64_t table_id) const {
  const auto is_it = [&](const TableEntry& entry) { return entry.id == table_id && entry.staged; };
  return std::any_of(catalog.tables.begin(), catalog.tables.end(), is_it) ||
         (catalog.pending && is_it(*catalog.pending));
}

Shard::Shard(ShardOptions options)
    : options_(std::move(options)),
      instance_(options_.instance != 0 ? options_.instance : RandomId()),
      budget_(options_.memory_limit),
      last_layout_(options_.lost_layout) {}

uint64_t Shard::generation() const {
  std::lock_guard lock(mutex_);
  return snapshot_ ? snapshot_->catalog.layout.generation : 0;
}

std::shared_ptr<const Shard::Snapshot> Shard::snapshot() const {
  std::lock_guard lock(mutex_);
  return snapshot_;
}

absl::StatusOr<std::shared_ptr<const Shard::Snapshot>> Shard::SnapshotOf(
    uint64_t generation) const {
  if (generation == 0) return absl::InvalidArgumentError("the request names no generation");
  EMBANK_RETURN_IF_ERROR(CheckDevice());
  std::lock_guard lock(mutex_);
  if (!snapshot_ && options_.checkpoint != 0) {
    return load_failure_.empty() ? absl::UnavailableError("it has not loaded its checkpoint yet")
                                 : absl::DataLossError(load_failure_);
  }
  if (!snapshot_ && left_at_version_ != 0 && last_layout_->generation == generation)
    return absl::FailedPreconditionError("it has been removed from the cluster");
  if (!snapshot_)
    return claim_ == generation ? absl::UnavailableError("the cluster is forming") : LostRows();
  EMBANK_RETURN_IF_ERROR(CheckGeneration(snapshot_->catalog, generation));
  return snapshot_;
}

absl::StatusOr<Shard::Visit> Shard::Enter(uint64_t generation, Purpose purpose) {
  if (purpose == Purpose::kWrite) std::this_thread::sleep_for(gate_.write_delay.load());
  Visit visit{std::shared_lock(gate_.lock), nullptr};
  EMBANK_ASSIGN_OR_RETURN(visit.snapshot, SnapshotOf(generation));
  return visit;
}

absl::Status Shard::CheckDevice() const {
  const std::string failure = options_.device->failure();
  if (failure.empty()) return absl::OkStatus();
  const std::string message = absl::StrCat("lost its rows when ", options_.device->name(),
                                           " failed: ", failure, "; restart it");
  std::call_once(failure_logged_, [&] { spdlog::error("this shard {}", message); });
  return absl::DataLossError(message);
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
                     .checkpoint = options_.checkpoint};
  std::shared_lock gate(gate_.lock);  // So that the rows are those of the layout.
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Snapshot> snapshot = snapshot_;
  report.last_layout = last_layout_;
  report.claimed = !snapshot && (loading_ || ClaimedBy() != 0);
  if (!snapshot && report.failure.empty()) report.failure = load_failure_;
  lock.unlock();
  if (!snapshot) return report;

  report.layout = snapshot->CurrentLayout();
  report.restoring = snapshot->catalog.restoring;
  for (const TableEntry& entry : snapshot->catalog.tables) {
    if (!table_name || (!table_name->empty() && entry.spec.name != table_name)) continue;
    const StoredTable& table = *snapshot->tables.at(entry.id);
    report.tables.push_back({entry, std::max(table.step(), entry.first_step), table.stored_rows(),
                             table.memory_used()});
  }
  return report;
}

Phase Shard::phase() const {
  if (!options_.device->failure().empty()) return Phase::kLost;
  std::lock_guard lock(mutex_);
  if (snapshot_) return snapshot_->catalog.restoring ? Phase::kRestoring : Phase::kReady;
  if (!load_failure_.empty() || (last_layout_ && left_at_version_ == 0)) return Phase::kLost;
  if (loading_) return Phase::kLoading;
  return ClaimedBy() != 0 ? Phase::kForming : Phase::kBlank;
}

void Shard::SetLoading(const absl::Status& failure) {
  std::lock_guard lock(mutex_);
  loading_ = true;
  load_failure_ =
      failure.ok() ? "" : absl::StrCat("cannot serve its checkpoint: ", failure.message());
}

std::optional<int64_t> Shard::AvailableOnMachine() const {
  return options_.device->is_host() ? std::optional(options_.available_memory()) : std::nullopt;
}

absl::Status Shard::CheckInstance(uint64_t instance) const {
  if (instance == instance_) return absl::OkStatus();
  const auto own = snapshot();
  const auto member = own ? own->catalog.layout.IndexOf(instance_) : std::nullopt;
  if (!member || !own->catalog.layout.IndexOf(instance)) return LostRows();
  return absl::FailedPreconditionError(absl::StrCat("it is the member that was at ",
                                                    own->catalog.layout.members[*member].address,
                                                    "; start it there"));
}

uint64_t Shard::ClaimedBy() const {
  if (snapshot_) return snapshot_->catalog.layout.generation;
  return Clock::now() < claim_expiry_ ? claim_ : 0;
}

absl::Status Shard::Claim(uint64_t generation) {
  if (generation == 0) return absl::InvalidArgumentError("the claim names no generation");
  std::lock_guard membership(membership_mutex_);
  std::lock_guard lock(mutex_);
  if (const uint64_t holder = ClaimedBy(); holder != 0 && holder != generation) {
    return absl::AbortedError("another cluster has claimed it");
  }
  claim_ = generation;
  claim_expiry_ = After(kClaimLife);
  return absl::OkStatus();
}

void Shard::Release(uint64_t generation) {
  std::lock_guard lock(mutex_);
  if (claim_ == generation) claim_ = 0;
}

// The snapshot for `catalog`, with what `previous` already has.
absl::StatusOr<Shard::Snapshot> Shard::CarryOver(const Snapshot* previous, const Catalog& catalog,
                                                 uint32_t member) {
  const std::vector<uint32_t> partitions = catalog.layout.PartitionsOf(member);
  Snapshot next{catalog, {}, nullptr};
  if (previous != nullptr) {
    const Layout& old = previous->catalog.layout;
    const bool same_generation = old.generation == catalog.layout.generation;
    const bool same_move =
        same_generation && catalog.move && catalog.move == previous->catalog.move;
    const bool same_rows =
        old.PartitionCount() == catalog.layout.PartitionCount() &&
        PartitionsOf(instance_, same_move ? old : previous->CurrentLayout()) == partitions;
    const bool fits = same_generation
                          ? same_rows && (old == catalog.layout || catalog.layout.Follows(old))
                          : same_rows || catalog.tables.empty();
    if (!fits) return absl::InvalidArgumentError("the layout differs from the cluster's");
    if (same_move) next.sender = previous->sender;
    if (same_move) next.receiver = previous->receiver;
    if (catalog.pending && previous->IsBuilding(catalog.pending->id))
      next.builder = previous->builder;
  }
  for (const TableEntry& entry : catalog.tables) {
    std::shared_ptr<StoredTable>& table = next.tables[entry.id];
    if (previous != nullptr) table = previous->Find(entry.id);
    if (table) continue;
    if (!partitions.empty())
      return absl::DataLossError(absl::StrCat("it has no rows for table ", Quote(entry.spec.name)));
    EMBANK_ASSIGN_OR_RETURN(
        table, StoredTable::Allocate(entry.spec, catalog.layout.partitioner(), {}, memory()));
  }
  return next;
}

std::shared_ptr<Sender> Shard::MakeSender(const Snapshot& snapshot, Sender::Stage stage) {
  return std::make_shared<Sender>(
      Sender::Context{gate_, *options_.peers, *options_.device, options_.move_patience},
      snapshot.catalog, snapshot.tables, stage);
}

absl::Status Shard::Leave(const Snapshot* previous, const Catalog& catalog) {
  Release(catalog.layout.generation);
  if (previous == nullptr || !PartitionsOf(instance_, previous->CurrentLayout()).empty())
    return absl::InvalidArgumentError("the layout does not name this shard");
  EndMove(*previous);
  {
    std::lock_guard lock(mutex_);
    last_layout_ = catalog.layout;
    left_at_version_ = catalog.version;
  }
  Install(std::nullopt);
  if (options_.on_membership) options_.on_membership(nullptr);
  spdlog::info("left the cluster, and can be stopped");
  return absl::OkStatus();
}

absl::Status Shard::Adopt(const Catalog& catalog) {
  const Layout& layout = catalog.layout;
  std::lock_guard membership(membership_mutex_);
  std::unique_lock lock(mutex_);
  const uint64_t holder = ClaimedBy();
  std::shared_ptr<const Snapshot> previous = snapshot_;
  if (left_at_version_ != 0 && last_layout_->generation == layout.generation &&
      left_at_version_ >= catalog.version)
    return absl::OkStatus();
  lock.unlock();

  const bool is_restore = holder != 0 && layout.Replaces(holder);
  if (holder != 0 && holder != layout.generation && !is_restore) {
    return absl::FailedPreconditionError("it belongs to another cluster");
  }
  if (previous && !is_restore && previous->catalog.version >= catalog.version)
    return absl::OkStatus();
  const std::optional<uint32_t> member = layout.IndexOf(instance_);
  if (!member) return Leave(previous.get(), catalog);
  EMBANK_ASSIGN_OR_RETURN(Snapshot next, CarryOver(previous.get(), catalog, *member));

  if (!previous || is_restore) {
    spdlog::info("joined a cluster of {}, coordinated by {}",
                 Plural(std::ssize(layout.members), "shard"),
                 layout.members[layout.coordinator].address);
  }
  if (options_.on_membership &&
      (!previous || is_restore || previous->catalog.layout.members != layout.members))
    options_.on_membership(&layout);
  if (previous && !next.sender && !next.receiver) EndMove(*previous);
  if (const std::optional<Move>& move = catalog.move; move && !next.sender && !next.receiver) {
    if (move->to == *member)
      next.receiver = std::make_shared<Receiver>(gate_, move->partition, next.tables);
    if (layout.OwnerOf(move->partition) == *member)
      next.sender = MakeSender(next, Sender::Stage::kCopying);
  }
  if (catalog.pending && !next.builder) {
    // First free what the catalog no longer lists, because the new table may need that memory. The
    // version stays behind until the builder exists.
    Snapshot freed = next;
    freed.catalog.version = previous && !is_restore ? previous->catalog.version : 0;
    previous.reset();
    Install(std::move(freed));
    TableSpec spec = catalog.pending->spec;
    // A restore overwrites every row of a dense table, so random first values would be wasted.
    if (catalog.restoring && !spec.grow) spec.init = Constant{};
    next.builder = std::make_shared<TableBuilder>(spec, layout, *member, memory());
  }
  const std::shared_ptr<Sender> sender = next.sender;
  Install(std::move(next));
  if (is_restore) gate_.rounds.CancelAll(absl::AbortedError("a checkpoint is being restored"));
  if (sender) sender->Start();
  return absl::OkStatus();
}

void Shard::Install(std::optional<Snapshot> snapshot) {
  // Outlives the lock: it ends up with the old snapshot, whose tables take time to free.
  auto other = snapshot ? std::make_shared<const Snapshot>(*std::move(snapshot)) : nullptr;
  std::lock_guard lock(mutex_);
  if (other) {
    last_layout_.reset();
    left_at_version_ = 0;
  }
  snapshot_.swap(other);
  installed_.notify_all();
}

Outcome Shard::WaitForWork(Deadline deadline) const {
  std::shared_ptr<const Snapshot> current = snapshot();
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

absl::Status Shard::Receive(const Shipment& shipment) {
  std::unique_lock lock(mutex_);
  // The sender may have got the catalog a moment earlier.
  const auto has_heard = [&] { return snapshot_ && snapshot_->catalog.version >= shipment.move; };
  if (!installed_.wait_until(lock, After(absl::Milliseconds(100)), has_heard))
    return absl::UnavailableError("it has not heard of the move");
  const std::shared_ptr<const Snapshot> current = snapshot_;
  lock.unlock();
  if (!current->receiver || current->catalog.move->number != shipment.move ||
      current->catalog.layout.generation != shipment.generation)
    return absl::AbortedError("the move is over");
  absl::Status taken = current->receiver->Take(shipment);
  EMBANK_RETURN_IF_ERROR(CheckDevice());
  return taken;
}

absl::Status Shard::Activate(uint64_t generation, uint64_t move) {
  const std::shared_ptr<const Snapshot> current = snapshot();
  if (!current || current->catalog.layout.generation != generation) return LostRows();
  // A move ends only on its sender's word, so this repeats an activation that has been answered.
  if (!current->receiver || current->catalog.move->number != move) return absl::OkStatus();
  return current->receiver->Activate();
}

void Shard::Halt() {
  std::lock_guard membership(membership_mutex_);
  if (const auto current = snapshot(); current && current->sender) current->sender->Stop();
}

void Shard::Proceed() {
  std::lock_guard membership(membership_mutex_);
  if (const auto current = snapshot(); current && current->sender) current->sender->Start();
}

}  // namespace embank
