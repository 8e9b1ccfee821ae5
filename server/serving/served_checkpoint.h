// `embank serve --checkpoint`: shards that each load their share of a checkpoint, read-only.
//
// Such a cluster has no coordinator's work to do. Its generation follows from the checkpoint and
// the members, and a shard's instance from the checkpoint and its address. So a shard that restarts
// is the same member again, and needs only the layout, which each shard keeps telling the next.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <absl/status/statusor.h>

#include "server/cluster/shard.h"
#include "server/serving/checkpoint_share.h"

namespace embank {

// Thread-safe.
class ServedCheckpoint {
 public:
  // `shard` has the checkpoint's fingerprint in its options. If there are `addresses`, the shards
  // at them form their cluster without waiting for a client.
  ServedCheckpoint(CheckpointSource source, Shard& shard, Peers& peers,
                   std::vector<std::string> addresses);
  ~ServedCheckpoint();

  // `members` include this shard. It is done when all have loaded their shares.
  Outcome Form(const std::vector<Member>& members, uint32_t partitions, Deadline deadline);

  // Loads this shard's share under `layout`, unless it has begun to.
  Outcome Join(const Layout& layout, Deadline deadline);

 private:
  absl::StatusOr<Layout> Plan(std::vector<Member> members, uint32_t partitions,
                              absl::Duration timeout);
  std::optional<Layout> layout();
  bool Pause(absl::Duration duration);  // False if it is stopping.
  absl::Status FormWithListed();
  void Load(const Layout& layout);
  void Tend();

  const CheckpointSource source_;
  Shard& shard_;
  Peers& peers_;
  const std::vector<std::string> addresses_;
  std::atomic<uint64_t> rows_read_ = 0;
  std::atomic<bool> stopping_ = false;  // Set under mutex_.

  std::mutex mutex_;  // Guards the next three.
  std::optional<Layout> layout_;
  std::optional<absl::Status> loaded_;
  std::thread loader_;
  std::condition_variable changed_;

  std::thread tender_;
};

}  // namespace embank
