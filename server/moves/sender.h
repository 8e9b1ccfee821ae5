#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

#include <absl/base/thread_annotations.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/model/shipment.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/moves/move_context.h"
#include "server/storage/stored_table.h"

namespace embank {

// The owner's side of a move, on a thread of its own.
//
// It copies the partition while that serves, and then again whatever was written meanwhile, slowing
// the writers if it must, until little is left. For that and the marks it pauses the partition. It
// may abandon the move until they are acknowledged. From then on the partition is the receiver's,
// whatever happens, and the sender repeats "activate" until it is answered.
class Sender {
 public:
  enum class Stage { kCopying, kAbandoned, kGivenUp };

  // `catalog` has the move. Only a restart begins at another stage than kCopying.
  Sender(MoveContext context, const Catalog& catalog, Tables tables, Stage stage);
  ~Sender() { Stop(); }

  // One thread at a time calls these two. Stopping abandons the move, unless it is too late; it may
  // then be started again.
  void Start();
  void Stop();

  bool has_given_up() const { return stage_ == Stage::kGivenUp; }

  // Done and OK if the partition has moved. Done otherwise if it is still served here.
  Outcome Wait(Deadline deadline);

 private:
  void Run();
  absl::Status CheckReceiver() const;
  absl::Status Copy();
  absl::Status Send(Shipment& shipment);
  void SetWatched(bool watched);
  absl::Status AwaitCuts();
  bool Pause();  // False if the shard has a cut, whose reader needs the partition.
  void Resume();
  absl::Status GiveUp();
  bool Activate();  // False if it was stopped first.
  void Free();
  void Report(const Outcome& outcome);

  const MoveContext context_;
  const Move move_;
  const uint64_t generation_;
  const Member receiver_;
  const std::vector<uint32_t> own_partitions_;
  const Tables tables_;
  const bool has_epochs_;

  // Only the thread uses the next four.
  uint64_t sequence_ = 0;
  uint64_t waits_ = 0;  // They count as progress too.
  std::optional<Deadline> paused_until_;
  absl::Duration longest_pause_;

  std::atomic<Stage> stage_;
  std::atomic<bool> stopping_ = false;
  Mutex mutex_;
  CondVar done_;
  Outcome outcome_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace embank
