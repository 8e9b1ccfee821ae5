#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "server/cluster/gate.h"
#include "server/cluster/phase.h"
#include "server/moves/receiver.h"
#include "server/moves/sender.h"
#include "server/storage/table_builder.h"

namespace embank {

struct ShardOptions {
  int64_t memory_limit = 0;
  AvailableMemory available_memory = {};
  std::string advertised_address = {};
  uint32_t wanted_partitions = 0;
  Device* device = &HostDevice();                   // It outlives the shard, as do the peers.
  Peers* peers = nullptr;                           // Needed to send partitions.
  absl::Duration move_patience = absl::Seconds(3);  // With a receiver that does not answer.

  uint64_t instance = 0;    // By default a new one.
  uint64_t checkpoint = 0;  // If it serves one, its fingerprint.

  // The next two are for a shard with a data directory.
  std::optional<Layout> lost_layout = {};  // Of a cluster whose rows it has lost.
  // Told when its cluster or the members change; with null, when it has been removed.
  std::function<void(const Layout*)> on_membership = {};
};

// What a shard saves for a planned restart, beside its partitions.
struct SavedShard {
  uint64_t instance = 0;
  Catalog catalog;
  bool has_pending = false;  // The pending table is whole, and is saved too.
  bool moved = false;        // The catalog's move has taken effect here.
  uint64_t shipments = 0;    // If not 0, the move's partition is staged whole, and is saved too.
};

// One shard's place in its cluster, and the tables that follow from it. Thread-safe.
class Shard {
 public:
  // What the shard holds under one version of the catalog. Never changed, only swapped.
  struct Snapshot {
    Catalog catalog;
    Tables tables;
    std::shared_ptr<TableBuilder> builder;  // Of the pending table.
    std::shared_ptr<Sender> sender = {};    // If the catalog's move is from this shard, or to it.
    std::shared_ptr<Receiver> receiver = {};

    bool HasMoved() const;
    // The catalog's, or the next if the move has taken effect here.
    Layout CurrentLayout() const;

    bool IsBuilding(uint64_t table_id) const { return builder && catalog.pending->id == table_id; }

    // Also finds the pending table once it is whole: the coordinator may have committed it without
    // reaching this shard yet. Null if there is no such table.
    std::shared_ptr<StoredTable> Find(uint64_t table_id) const;

    bool IsStaged(uint64_t table_id) const;
  };

  // While it lasts, the shard serves the same partitions.
  struct Visit {
    std::shared_lock<FairSharedMutex> lock;
    std::shared_ptr<const Snapshot> snapshot;
  };

  enum class Purpose { kRead, kWrite };

  explicit Shard(ShardOptions options);
  ~Shard() { Halt(); }

  uint64_t instance() const { return instance_; }

  uint64_t generation() const;  // 0 while it is blank.

  // Null while the shard is blank.
  std::shared_ptr<const Snapshot> snapshot() const;

  // The snapshot, or DATA_LOSS if the shard is not part of `generation`, or ABORTED if a restore
  // has replaced that or is under way.
  absl::StatusOr<std::shared_ptr<const Snapshot>> SnapshotOf(uint64_t generation) const;

  // SnapshotOf, for a call on rows. A thread has one visit at a time.
  absl::StatusOr<Visit> Enter(uint64_t generation, Purpose purpose);

  Rounds& rounds() { return gate_.rounds; }
  const MoveCounts& moves() const { return gate_.moves; }
  TableMemory memory() { return {*options_.device, budget_, options_.available_memory}; }
  Phase phase() const;

  // DATA_LOSS if the device has failed. Ask after using a table, and before believing the result.
  absl::Status CheckDevice() const;

  // An empty `table_name` reports all tables, and nothing reports none.
  ShardReport Report(const std::optional<std::string>& table_name) const;

  // What its machine has left, unless its rows are on a GPU.
  std::optional<int64_t> AvailableOnMachine() const;

  // DATA_LOSS unless `instance` is this shard's.
  absl::Status CheckInstance(uint64_t instance) const;

  // Reserves a blank shard for a forming cluster. A claim lapses by itself, in case its coordinator
  // has died.
  absl::Status Claim(uint64_t generation);
  void Release(uint64_t generation);

  // Adopts `catalog` unless it has a later one: starts on its pending table or its move, frees
  // unlisted tables, and leaves the cluster if it is no longer a member.
  absl::Status Adopt(const Catalog& catalog);

  // The state of the pending table, or of the partition that it is sending; done if there is none.
  Outcome WaitForWork(Deadline deadline) const;

  // The receiver's side of a move.
  absl::Status Receive(const Shipment& shipment);
  absl::Status Activate(uint64_t generation, uint64_t move);

  // Stops and starts its own work, when no calls are being answered.
  void Halt();
  void Proceed();

  // For a planned restart, once it has halted. Nothing if it is blank.
  std::optional<SavedShard> SavedState() const;
  absl::Status SavePartitions(const SavedShard& saved,
                              const std::function<absl::Status(Shipment&)>& write) const;

  // Fills a new shard, which then waits for Proceed. `read` gives nothing at the end.
  absl::Status Load(const SavedShard& saved,
                    absl::FunctionRef<absl::StatusOr<std::optional<Shipment>>()> read);

  // For a shard that serves a checkpoint. Calls wait for it to finish, unless `failure` is an
  // error.
  void SetLoading(const absl::Status& failure = absl::OkStatus());
  void FinishLoading(Snapshot snapshot) { Install(std::move(snapshot)); }

 private:
  uint64_t ClaimedBy() const;  // 0 if unclaimed. Needs mutex_.
  void Install(std::optional<Snapshot> snapshot);
  std::shared_ptr<Sender> MakeSender(const Snapshot& snapshot, Sender::Stage stage);

  // These need membership_mutex_.
  absl::StatusOr<Snapshot> CarryOver(const Snapshot* previous, const Catalog& catalog,
                                     uint32_t member);
  absl::Status Leave(const Snapshot* previous, const Catalog& catalog);

  const ShardOptions options_;
  const uint64_t instance_;
  MemoryBudget budget_;
  mutable Gate gate_;

  std::mutex membership_mutex_;  // Serializes Claim and Adopt. Taken before mutex_.
  mutable std::mutex mutex_;     // Guards all below, and is held only briefly.
  std::shared_ptr<const Snapshot> snapshot_;
  std::condition_variable installed_;
  std::optional<Layout> last_layout_;
  uint64_t left_at_version_ = 0;  // Of the catalog that removed it from last_layout_, if one did.
  uint64_t claim_ = 0;
  Deadline claim_expiry_ = {};
  bool loading_ = false;  // This and the next count only while there is no snapshot.
  std::string load_failure_;
  mutable std::once_flag failure_logged_;
};

}  // namespace embank
