#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "common/model/partition_set.h"
#include "common/threads/mutex.h"
#include "server/cluster/holdings.h"
#include "server/cuts/cuts.h"
#include "server/groups/rounds.h"
#include "server/storage/gate.h"

namespace embank {

// In a cluster with two copies, a shard's tables have its backups too. They count only the
// partitions of which it is the primary, and serve only some of those. This gives each partition
// its role.
//
// Any thread may call the first six. One thread at a time calls the rest.
class HeldCopies {
 public:
  HeldCopies(uint64_t instance, Gate& gate, Rounds& rounds, const Cuts& cuts)
      : instance_(instance), gate_(gate), rounds_(rounds), cuts_(cuts) {}

  // Whoever applies an entry shares it.
  FairSharedMutex& replays() { return replays_; }

  // While a partition is being shipped to a joiner, its memory stays.
  void BeginSending(uint32_t partition) { sending_ = partition; }
  void EndSending() { sending_ = kNone; }

  absl::Status Fill(const Holdings& holdings, const Shipment& shipment);

  bool serves_any() const { return serves_any_; }
  int64_t discards() const { return discards_; }  // Of partitions, so far.

  const std::vector<uint32_t>& served() const { return served_; }

  // Calls `install`, so that no call sees the new holdings with the old roles.
  void Follow(const Holdings& next, absl::FunctionRef<void()> install);

  // It goes on serving `swap` too while the shard has a cut.
  void Serve(const Holdings& holdings, std::span<const uint32_t> serve,
             std::span<const uint32_t> swap);
  void ServeNothing();  // The shard has let go of its tables.

  // Frees partitions that it does not serve, with their marks. False if it must be called again.
  bool Discard(const Holdings& holdings, std::span<const uint32_t> partitions);

  // Leaves the lost partitions that `catalog` gives this shard empty, for a restore to fill.
  absl::Status EmptyLost(const std::vector<Refill>& tables, const Catalog& catalog);

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Roles {
    PartitionSet counted;
    PartitionSet served;
  };

  Roles RolesIn(const Holdings& holdings, std::span<const uint32_t> serve) const;
  bool Has(const Holdings& holdings, const Roles& roles) const;
  void Give(const Holdings& holdings, const Roles& roles);  // The gate must be closed.

  const uint64_t instance_;
  Gate& gate_;
  Rounds& rounds_;
  const Cuts& cuts_;

  std::vector<uint32_t> served_;
  std::atomic<bool> serves_any_ = false;
  std::atomic<uint32_t> sending_ = kNone;
  std::atomic<int64_t> discards_ = 0;
  FairSharedMutex replays_;  // It comes after the gate.
  Mutex transfer_mutex_;     // Only one thread at a time brings partitions in or takes them out.
};

}  // namespace embank
