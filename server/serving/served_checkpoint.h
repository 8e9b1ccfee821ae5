// `embank serve --checkpoint`: shards that each load their share of a checkpoint, read-only.
//
// Such a cluster has no coordinator's work to do. Its generation follows from the checkpoint and
// the members, and a shard's instance from the checkpoint and its address. So a shard that restarts
// is the same member again, and lacks only the layout. Each shard sends that to the next member
// once a second, so a restarted one soon has it.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <absl/status/statusor.h>

#include "common/threads/mutex.h"
#include "server/cluster/shard.h"
#include "server/roles/role.h"
#include "server/serving/checkpoint_share.h"

namespace embank {

// Thread-safe.
class ServedCheckpoint final : public Role {
 public:
  // `shard` has the checkpoint's fingerprint in its options. If there are `addresses`, the shards
  // at them form their cluster without waiting for a client.
  ServedCheckpoint(CheckpointSource source, Shard& shard, Peers& peers,
                   std::vector<std::string> addresses);
  ~ServedCheckpoint() override;

  // It is done when all have loaded their shares.
  Outcome Form(const std::vector<Member>& members, uint32_t partitions, Deadline deadline) override;
  absl::StatusOr<Outcome> Sync(const Catalog& catalog, Deadline deadline) override {
    return Join(catalog.layout, deadline);
  }
  void Resume() override {}
  absl::Status CheckHasRecords() const override { return ReadOnlyShardError(); }

 private:
  // Loads this shard's share under `layout`, unless it has begun to.
  Outcome Join(const Layout& layout, Deadline deadline);
  absl::StatusOr<Layout> Plan(std::vector<Member> members, uint32_t partitions,
                              absl::Duration timeout);
  std::optional<Layout> layout();
  bool Pause(absl::Duration duration);  // False if it is stopping.
  absl::Status FormWithListed();
  void Load(const Layout& layout);
  void KeepClusterFormed();

  const CheckpointSource source_;
  Shard& shard_;
  Peers& peers_;
  const std::vector<std::string> addresses_;
  std::atomic<uint64_t> rows_read_ = 0;
  std::atomic<bool> stopping_ = false;  // Set under mutex_.

  Mutex mutex_;
  std::optional<Layout> layout_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> loaded_ ABSL_GUARDED_BY(mutex_);
  std::thread loader_ ABSL_GUARDED_BY(mutex_);
  CondVar changed_;

  std::thread keeper_;
};

}  // namespace embank
