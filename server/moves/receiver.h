#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include <absl/base/thread_annotations.h>
#include <absl/status/status.h>

#include "common/model/shipment.h"
#include "common/threads/mutex.h"
#include "server/moves/move_context.h"
#include "server/storage/stored_table.h"

namespace embank {

// Hands each of a shipment's parcels to its table.
absl::Status Unpack(const Shipment& shipment, const Tables& tables);

// The new owner's side of a move. It only stages, until it is activated. Thread-safe.
class Receiver {
 public:
  enum class Stage { kStaging, kWhole, kActive, kStopped };

  // Only a restart begins with shipments, or at another stage than kStaging.
  Receiver(MoveContext context, uint32_t partition, Tables tables, Stage stage = Stage::kStaging,
           uint64_t shipments = 0)
      : context_(context),
        partition_(partition),
        tables_(std::move(tables)),
        stage_(stage),
        shipments_(shipments) {}

  absl::Status Take(const Shipment& shipment);
  absl::Status Activate();

  // Frees what it has staged, unless that is active.
  void Stop();

  Stage stage() const { return stage_; }
  uint64_t shipments() const { return shipments_; }

 private:
  void Discard() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const MoveContext context_;
  const uint32_t partition_;
  const Tables tables_;

  Mutex mutex_;  // Held for a whole call, also while it closes the gate.
  // These two change only under the lock, and can be read without it.
  std::atomic<Stage> stage_;
  std::atomic<uint64_t> shipments_;
  // What it answers once it has stopped.
  absl::Status failure_ ABSL_GUARDED_BY(mutex_) = absl::AbortedError("the move is over");
};

}  // namespace embank
