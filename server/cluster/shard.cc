#include "server/cluster/shard.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/random_id.h"
#include "common/simd.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace embank {
namespace {

constexpr absl::Duration kClaimLife = absl::Seconds(10);

absl::Status LostRows() {
  return absl::DataLossError(
      "restarted and lost its rows; run `embank restore DIR`, or restart every shard to begin "
      "anew");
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

// The snapshot for `catalog`, with the tables and the builder that `previous` already has.
absl::StatusOr<Shard::Snapshot> CarryOver(const Shard::Snapshot* previous, const Catalog& catalog) {
  if (previous != nullptr) {
    const Layout& old = previous->catalog.layout;
    const bool fits = old.generation == catalog.layout.generation
                          ? old == catalog.layout
                          : catalog.tables.empty() || old.PlacesRowsAs(catalog.layout);
    if (!fits) return absl::InvalidArgumentError("the layout differs from the cluster's");
  }
  Shard::Snapshot next{catalog, {}, nullptr};
  for (const TableEntry& entry : catalog.tables) {
    std::shared_ptr<StoredTable> table = previous != nullptr ? previous->Find(entry.id) : nullptr;
    if (!table) {
      return absl::DataLossError(absl::StrCat("it has no rows for table ", Quote(entry.spec.name)));
    }
    next.tables[entry.id] = std::move(table);
  }
  if (previous != nullptr && catalog.pending && previous->IsBuilding(catalog.pending->id)) {
    next.builder = previous->builder;
  }
  return next;
}

}  // namespace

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
    : options_(std::move(options)), instance_(RandomId()), budget_(options_.memory_limit) {}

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
  if (!snapshot_)
    return claim_ == generation ? absl::UnavailableError("the cluster is forming") : LostRows();
  EMBANK_RETURN_IF_ERROR(CheckGeneration(snapshot_->catalog, generation));
  return snapshot_;
}

absl::Status Shard::CheckDevice() const {
  const std::string failure = options_.device->failure();
  if (failure.empty()) return absl::OkStatus();
  const std::string message = absl::StrCat("lost its rows when ", options_.device->name(),
                                           " failed: ", failure, "; restart it");
  std::call_once(failure_logged_, [&] { spdlog::error("this shard {}", message); });
  return absl::DataLossError(message);
}

ShardReport Shard::Report(const std::string& table_name) const {
  ShardReport report{.instance = instance_,
                     .advertised_address = options_.advertised_address,
                     .wanted_partitions = options_.wanted_partitions,
                     .layout = {},
                     .device = options_.device->name(),
                     .simd = ActiveSimdTarget(),
                     .memory_used = budget_.used(),
                     .memory_limit = budget_.limit(),
                     .tables = {},
                     .failure = std::string(CheckDevice().message())};
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Snapshot> snapshot = snapshot_;
  report.claimed = !snapshot && ClaimedBy() != 0;
  lock.unlock();
  if (!snapshot) return report;

  report.layout = snapshot->catalog.layout;
  report.restoring = snapshot->catalog.restoring;
  for (const TableEntry& entry : snapshot->catalog.tables) {
    if (!table_name.empty() && entry.spec.name != table_name) continue;
    const StoredTable& table = *snapshot->tables.at(entry.id);
    report.tables.push_back({entry, std::max(table.step(), entry.first_step), table.stored_rows(),
                             table.memory_used()});
  }
  return report;
}

std::optional<int64_t> Shard::AvailableOnMachine() const {
  return options_.device->is_host() ? std::optional(options_.available_memory()) : std::nullopt;
}

absl::Status Shard::CheckInstance(uint64_t instance) const {
  return instance == instance_ ? absl::OkStatus() : LostRows();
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

absl::Status Shard::Adopt(const Catalog& catalog) {
  std::lock_guard membership(membership_mutex_);
  std::unique_lock lock(mutex_);
  const uint64_t holder = ClaimedBy();
  std::shared_ptr<const Snapshot> previous = snapshot_;
  lock.unlock();
  const bool is_restore = holder != 0 && catalog.layout.Replaces(holder);
  if (holder != 0 && holder != catalog.layout.generation && !is_restore) {
    return absl::FailedPreconditionError("it belongs to another cluster");
  }
  if (previous && !is_restore && previous->catalog.version >= catalog.version)
    return absl::OkStatus();
  const std::optional<uint32_t> member = catalog.layout.IndexOf(instance_);
  if (!member) return absl::InvalidArgumentError("the layout does not name this shard");
  EMBANK_ASSIGN_OR_RETURN(Snapshot next, CarryOver(previous.get(), catalog));
  if (!previous || is_restore) {
    spdlog::info("joined a cluster of {}, coordinated by {}",
                 Plural(std::ssize(catalog.layout.members), "shard"),
                 catalog.layout.members[catalog.layout.coordinator].address);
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
    next.builder = std::make_shared<TableBuilder>(
        spec, catalog.layout, *member,
        TableMemory{*options_.device, budget_, options_.available_memory});
  }
  Install(std::move(next));
  return absl::OkStatus();
}

void Shard::Install(Snapshot snapshot) {
  // Outlives the lock: it ends up with the old snapshot, whose tables take time to free.
  auto other = std::make_shared<const Snapshot>(std::move(snapshot));
  std::lock_guard lock(mutex_);
  snapshot_.swap(other);
}

Outcome Shard::WaitForBuild(Deadline deadline) const {
  std::shared_ptr<const Snapshot> current = snapshot();
  const std::shared_ptr<TableBuilder> builder = current ? current->builder : nullptr;
  if (!builder) return Outcome::Done();
  const Layout& layout = current->catalog.layout;
  const std::string name = "shard " + layout.members[layout.IndexOf(instance_).value_or(0)].address;
  current.reset();  // Waiting must not keep a dropped table alive.
  const Outcome outcome = builder->Wait(deadline);
  const absl::Status device = CheckDevice();
  return device.ok() ? outcome : Outcome::Done(About(name, device));
}

}  // namespace embank
