// Decides what each sync of a mirror must do. When in doubt, it sends everything.
#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <embank/client.h>
#include <embank/mirror.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/copies/mirror_pass.h"
#include "client/files/staging.h"
#include "client/read/cluster_cut.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"

namespace embank {
namespace internal {
namespace {

// One of the two clusters. A mirror reconnects after restores, which must not lift the fences of
// the user's own client, so it has its own connection.
class MirrorSide {
 public:
  static absl::StatusOr<MirrorSide> Like(const Connection& users, const Router& router) {
    const std::shared_ptr<const Cluster> cluster = router.cluster();
    MirrorSide side;
    EMBANK_ASSIGN_OR_RETURN(
        side.connection_,
        Connection::Open(cluster->addresses(), users.options(), cluster->network()));
    return side;
  }

  WriterPool& writers() { return connection_->writers(); }

  absl::StatusOr<std::shared_ptr<Router>> Connect(bool anew) {
    if (anew) EMBANK_RETURN_IF_ERROR(ClientAccess::Make(connection_).Reconnect());
    return connection_->router();
  }

 private:
  std::shared_ptr<Connection> connection_;
};

// It differs whenever a table's rows may have been replaced.
using Incarnation = std::array<uint64_t, 3>;
Incarnation IncarnationOf(const Router& router, const TableEntry& table) {
  return {router.generation(), table.id, table.epoch};
}

absl::StatusOr<TableSpec> SpecOfMirror(TableSpec spec, std::optional<DType> dtype) {
  spec.dtype = dtype.value_or(spec.dtype);
  spec.optimizer = Frozen{};
  spec.max_rows = 0;  // It removes the rows that its source does.
  return ResolveSpec(spec);
}

// The clock orders mirrors that cannot see each other's tokens, and the low bits break ties.
uint64_t TokenAbove(uint64_t seen) {
  const auto now = static_cast<uint64_t>(absl::ToUnixMillis(absl::Now()));
  return std::max(now, (seen >> 16) + 1) << 16 | (RandomId() & 0xffff);
}

}  // namespace

class MirrorState {
 public:
  MirrorState(std::string name, std::optional<DType> dtype, uint64_t follower, MirrorSide source,
              MirrorSide target)
      : name_(std::move(name)),
        dtype_(dtype),
        follower_(follower),
        source_(std::move(source)),
        target_(std::move(target)) {}

  bool was_taken_over() const { return was_taken_over_; }

  absl::StatusOr<int64_t> Sync(const Progress& progress) {
    MutexLock lock(mutex_);
    absl::StatusOr<int64_t> rows = Attempt(false, progress);
    const absl::Status& status = rows.status();
    if (absl::IsAborted(status) || absl::IsDataLoss(status) || absl::IsNotFound(status))
      return Attempt(true, progress);
    return rows;
  }

 private:
  // The last sync that was finished.
  struct Synced {
    Incarnation source;
    Incarnation target;
    uint64_t cut;
  };

  absl::StatusOr<int64_t> Attempt(bool reconnect, const Progress& progress)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (was_taken_over_) return TakenOver();
    EMBANK_ASSIGN_OR_RETURN(const auto from, source_.Connect(reconnect));
    EMBANK_ASSIGN_OR_RETURN(const auto to, target_.Connect(reconnect));
    EMBANK_ASSIGN_OR_RETURN(const TableReport source, FindTable(*from, name_));
    EMBANK_ASSIGN_OR_RETURN(const TableSpec spec, SpecOfMirror(source.entry.spec, dtype_));
    EMBANK_ASSIGN_OR_RETURN(const std::optional<TableReport> found, FindTarget(*to, spec));
    const bool is_new = !found || found->entry.spec != spec;
    TableEntry target = is_new ? TableEntry{RandomId(), spec, true} : found->entry;
    const bool is_in_step = target.mirror == token_ && synced_ &&
                            synced_->source == IncarnationOf(*from, source.entry) &&
                            synced_->target == IncarnationOf(*to, target);
    target.mirror = token_;
    std::optional<Staging> staging;
    if (is_new) {
      EMBANK_RETURN_IF_ERROR(CreateEntry(*to, target, {.replace = found.has_value()}));
      staging.emplace(*to, target);
    }

    EMBANK_ASSIGN_OR_RETURN(
        const auto cut,
        ClusterCut::Take(*from, {&source.entry, 1}, {.follower = follower_, .live = true}));
    const ClusterCut::Table& at_cut = cut->tables()[0];
    const bool is_whole = !is_in_step || !at_cut.changed_since.contains(synced_->cut);
    // The target's step counts the passes that have sent every row.
    target.first_step = (is_new ? 0 : found->step) + (is_whole ? 1 : 0);
    if (is_whole && !is_new)  // From here on, the shards refuse older mirrors.
      EMBANK_RETURN_IF_ERROR(
          AboutTable(name_, CommitTables(*to, {target}, Commit::kUnderFreeNames).status));
    MirrorPass pass(*from, source.entry, *to, target, target_.writers());
    const ReadAt at{cut->id(), is_whole ? 0 : synced_->cut};
    ProgressMeter meter(progress,
                        is_whole ? at_cut.stored_rows : at_cut.changed_since.at(at.since));
    int64_t removed = 0;
    if (!is_whole) {
      EMBANK_ASSIGN_OR_RETURN(removed, pass.SendRemovals(at));
    }
    EMBANK_ASSIGN_OR_RETURN(const int64_t written, pass.SendRows(at, target.first_step, meter));
    cut->End();
    if (staging) {
      EMBANK_RETURN_IF_ERROR(staging->Commit(found.has_value(), target.first_step));
    } else if (is_whole) {
      EMBANK_ASSIGN_OR_RETURN(removed, pass.RemoveOthers(target.first_step, found->stored_rows));
    }
    synced_ = {IncarnationOf(*from, source.entry), IncarnationOf(*to, target), cut->id()};
    cut->Commit();
    return written + removed;
  }

  // The table that has the name there, if the mirror may use or replace it.
  absl::StatusOr<std::optional<TableReport>> FindTarget(Router& to, const TableSpec& spec)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::StatusOr<TableReport> found = FindTable(to, name_);
    if (!absl::IsNotFound(found.status())) EMBANK_RETURN_IF_ERROR(found.status());
    if (token_ == 0) token_ = TokenAbove(found.ok() ? found->entry.mirror : 0);
    if (!found.ok()) return std::nullopt;
    if (found->entry.mirror > token_) {
      was_taken_over_ = true;
      return TakenOver();
    }
    if (found->entry.mirror != 0) return *found;
    EMBANK_RETURN_IF_ERROR(
        WithNote(CheckSameSpec(found->entry.spec, spec),
                 "it is in the mirror's cluster, and no mirror made it; drop it"));
    return *found;
  }

  absl::Status TakenOver() const {
    return AboutTable(name_, absl::FailedPreconditionError("a newer mirror has taken it over"));
  }

  const std::string name_;
  const std::optional<DType> dtype_;
  const uint64_t follower_;
  std::atomic<bool> was_taken_over_ = false;
  Mutex mutex_;
  MirrorSide source_ ABSL_GUARDED_BY(mutex_);
  MirrorSide target_ ABSL_GUARDED_BY(mutex_);
  uint64_t token_ ABSL_GUARDED_BY(mutex_) = 0;  // A higher one takes a table from a lower.
  std::optional<Synced> synced_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace internal

absl::StatusOr<Mirror> Table::MirrorTo(const Client& to, std::optional<DType> dtype) const {
  internal::Connection& target = internal::ClientAccess::ConnectionOf(to);
  EMBANK_RETURN_IF_ERROR(internal::SpecOfMirror(spec(), dtype).status());
  EMBANK_ASSIGN_OR_RETURN(const auto source_router, connection_->router());
  EMBANK_ASSIGN_OR_RETURN(const auto target_router, target.router());
  if (source_router->cluster()->layout.IsRelatedTo(target_router->cluster()->layout)) {
    return AboutTable(
        name(), absl::InvalidArgumentError("a mirror keeps its name, so it needs another cluster"));
  }
  EMBANK_ASSIGN_OR_RETURN(auto from, internal::MirrorSide::Like(*connection_, *source_router));
  EMBANK_ASSIGN_OR_RETURN(auto into, internal::MirrorSide::Like(target, *target_router));
  const uint64_t follower = HashKey("mirror " + absl::StrJoin(target.given_addresses(), ",")) | 1;
  return Mirror(std::make_shared<internal::MirrorState>(name(), dtype, follower, std::move(from),
                                                        std::move(into)));
}

absl::StatusOr<int64_t> Mirror::Sync(const Progress& progress) const {
  absl::StatusOr<int64_t> rows;
  EMBANK_RETURN_IF_ERROR(
      CatchExhaustion("the client", [&] { return (rows = state_->Sync(progress)).status(); }));
  return rows;
}

bool Mirror::was_taken_over() const { return state_->was_taken_over(); }

}  // namespace embank
