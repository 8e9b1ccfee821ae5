#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/threads/work_queue.h"
#include "server/replication/entry_writer.h"
#include "server/replication/links.h"
#include "server/writes/committer.h"

namespace embank {

// Takes a shard's writes from its committer, and applies each once its followers have it.
// Thread-safe.
class Primary {
 public:
  using Proceed = std::function<void(const absl::Status&)>;

  Primary(SharedNode& node, Links& links) : node_(node), links_(links) {}

  // As Committer::Approver. By the time of `proceed`, the write has been applied through its
  // entries.
  void Approve(Write& write, Proceed proceed);

  // Applies the entries that are ready. With `may_stay`, this thread takes one of them.
  void Advance(bool may_stay = false);

  // The node has halted. Fails the writes that wait, whose entries stay, and waits for those that
  // are being applied.
  void Halt();

 private:
  struct PendingWrite;

  struct Route {
    std::vector<uint32_t> partitions;
    const failover::Seat* backup;  // Or null.
  };

  absl::Status Begin(const std::shared_ptr<PendingWrite>& pending);
  absl::Status Claim(const std::shared_ptr<PendingWrite>& pending);
  absl::StatusOr<std::vector<Route>> ChooseRoutes(const failover::Roster& roster,
                                                  std::span<const EntryItem> items,
                                                  const PartitionSet& partitions);
  void Apply(const failover::SharedEntry& entry, std::span<const uint32_t> partitions);
  void Finish(const std::shared_ptr<PendingWrite>& pending, const absl::Status& status);

  SharedNode& node_;
  Links& links_;

  Mutex mutex_;  // It comes after the node's.
  std::list<std::shared_ptr<PendingWrite>> pending_ ABSL_GUARDED_BY(mutex_);
  int applying_ ABSL_GUARDED_BY(mutex_) = 0;
  CondVar changed_;
  WorkQueue appliers_{4};
};

}  // namespace embank
