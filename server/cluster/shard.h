#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/cluster/copy_state.h"
#include "server/cluster/departures.h"
#include "server/cluster/held_copies.h"
#include "server/cluster/holdings.h"
#include "server/cluster/membership.h"
#include "server/cluster/phase.h"
#include "server/cuts/cuts.h"
#include "server/groups/rounds.h"
#include "server/moves/move_context.h"
#include "server/net/peers.h"
#include "server/storage/gate.h"
#include "server/writes/committer.h"

namespace embank {

struct ShardOptions {
  int64_t memory_limit = 0;
  AvailableMemory available_memory = {};
  std::string advertised_address = {};
  uint32_t wanted_partitions = 0;
  Device* device = &HostDevice();                   // It outlives the shard, as do the peers.
  Peers* peers = nullptr;                           // Needed to send partitions.
  absl::Duration move_patience = absl::Seconds(3);  // With a receiver that does not answer.
  absl::Duration cut_life = absl::Seconds(30);      // With a reader that is silent.

  Committer::Approver approver = {};  // By default, each write is applied at once.

  uint64_t instance = 0;    // By default a new one.
  uint64_t checkpoint = 0;  // If it serves one, its fingerprint.

  // The next two are for a cluster with two copies.
  std::string cluster_name = {};
  std::string zone = {};

  // The next two are for a shard with a data directory.
  std::optional<Layout> lost_layout = {};  // Of a cluster whose rows it has lost.
  // Told when its cluster or the members change; with null, when it has been removed.
  std::function<void(const Layout*)> on_membership = {};
};

// One shard: it makes its membership and its holdings match the catalogs that it is given, and
// lets calls at its tables. Thread-safe.
class Shard {
 public:
  enum class Stay { kShort, kLong };  // See Gate::EnterForLong.

  // While it lasts, the shard serves the same partitions.
  struct Visit {
    Gate::Pass pass;
    std::shared_ptr<const Holdings> holdings;
  };

  explicit Shard(ShardOptions options);
  ~Shard() { Halt(); }

  uint64_t instance() const { return instance_; }
  uint64_t generation() const;  // 0 unless it is in a cluster.
  Phase phase() const;

  // Null unless the shard is in a cluster.
  std::shared_ptr<const Holdings> holdings() const ABSL_LOCKS_EXCLUDED(mutex_);

  // The holdings, or DATA_LOSS if the shard is not part of `generation`, or ABORTED if a restore
  // has replaced that or is under way.
  absl::StatusOr<std::shared_ptr<const Holdings>> HoldingsOf(uint64_t generation) const;

  // HoldingsOf, for a call on rows. A thread has one visit at a time.
  absl::StatusOr<Visit> Enter(uint64_t generation, Stay stay = Stay::kShort);

  // Runs `work` on the holdings while no call on rows is under way.
  absl::Status WithGateClosed(uint64_t generation,
                              absl::FunctionRef<absl::Status(const Holdings&)> work);

  // Lets the marks of idle writers expire. Call it with pauses of `lifetime`.
  void ForgetIdleWriters(absl::Duration lifetime);

  Committer& committer() { return committer_; }
  Rounds& rounds() { return rounds_; }
  Cuts& cuts() { return cuts_; }
  int64_t snapshot_bytes() const { return budget_.borrowed(); }
  const MoveCounts& moves() const { return move_counts_; }
  MoveCounts& moves() { return move_counts_; }
  const CopyState& copy_state() const { return copy_state_; }
  CopyState& copy_state() { return copy_state_; }
  HeldCopies& copies() { return copies_; }
  TableMemory memory() { return {*options_.device, budget_, options_.available_memory}; }
  MoveContext move_context() {
    return {gate_,        committer_,     rounds_,          cuts_,
            move_counts_, options_.peers, *options_.device, options_.move_patience};
  }

  // DATA_LOSS if the device has failed, or UNAVAILABLE if other shards have all its rows. Ask after
  // using a table, and before believing the result.
  absl::Status CheckDevice() const;

  // DATA_LOSS unless `instance` is this shard's.
  absl::Status CheckInstance(uint64_t instance) const;

  // An empty `table_name` reports all tables, and nothing reports none.
  ShardReport Report(const std::optional<std::string>& table_name) const;

  // What its machine has left, unless its rows are on a GPU.
  std::optional<int64_t> AvailableOnMachine() const;

  // As in Membership.
  absl::Status Claim(uint64_t generation);
  void Release(uint64_t generation);

  // Adopts `catalog` unless it has a later one: frees unlisted tables, allocates restored ones,
  // starts on its pending table or its move, and leaves the cluster if it is no longer a member.
  absl::Status Adopt(const Catalog& catalog);

  // With two copies: lets go of all its tables, and answers as `outside` says.
  void StandAside(Membership::Outside outside);

  // Null if no catalog of that version or later comes soon.
  std::shared_ptr<const Holdings> WaitForVersion(uint64_t version) ABSL_LOCKS_EXCLUDED(mutex_);

  // The state of the pending table, or of the partition that it is sending; done if there is none.
  Outcome WaitForWork(Deadline deadline) const;

  // The receiver's side of a move.
  absl::Status Receive(const Shipment& shipment);
  absl::Status Activate(uint64_t generation, uint64_t move);

  // Stops and starts its own work, when no calls are being answered.
  void Halt();
  void Proceed();

  // Makes `holdings` the shard's, without the checks of Adopt. It is for rows that were loaded from
  // a file.
  void Install(Holdings holdings);

  // For a shard that serves a checkpoint, until it has installed that. Calls wait while it is
  // loading, and fail once that has failed.
  void SetLoading();
  void SetLoadFailed(const absl::Status& failure);

 private:
  absl::StatusOr<std::shared_ptr<const Holdings>> HoldingsForRows(uint64_t generation) const;
  void Become(Membership::State state) ABSL_LOCKS_EXCLUDED(mutex_);
  void BecomeUnlessJoined(Membership::State state) ABSL_LOCKS_EXCLUDED(mutex_);

  absl::Status Leave(const Holdings* previous, const Catalog& catalog)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  // Frees the tables that go, and then allocates those that come, which may need that memory.
  absl::Status ExchangeTables(std::shared_ptr<const Holdings> previous, Transition& transition,
                              uint32_t member) ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  void Announce(const Layout* previous, const Layout& layout)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  void PrepareMove(Holdings& holdings, uint32_t member);

  const ShardOptions options_;
  const uint64_t instance_;
  MemoryBudget budget_;
  mutable Gate gate_;
  Committer committer_{options_.approver};
  Rounds rounds_{committer_, std::max(options_.memory_limit, int64_t{1} << 30)};
  Cuts cuts_{memory(), options_.cut_life};
  MoveCounts move_counts_;
  CopyState copy_state_{options_.cluster_name, options_.zone};
  HeldCopies copies_{instance_, gate_, rounds_, cuts_};
  mutable std::once_flag failure_logged_;

  Mutex change_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);  // Held for a whole Claim or Adopt.
  mutable Mutex mutex_;                              // Held only briefly.
  Membership membership_ ABSL_GUARDED_BY(mutex_);
  CondVar membership_changed_;
  Departures departures_ ABSL_GUARDED_BY(change_mutex_){rounds_, cuts_};
};

}  // namespace embank
