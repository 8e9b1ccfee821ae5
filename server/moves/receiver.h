#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include <absl/status/status.h>

#include "common/model/shipment.h"
#include "server/cluster/gate.h"

namespace embank {

// Hands each of a shipment's parcels to its table.
absl::Status Unpack(const Shipment& shipment, const Tables& tables);

// The new owner's side of a move. It only stages, until it is activated. Thread-safe.
class Receiver {
 public:
  enum class Stage { kStaging, kWhole, kActive, kStopped };

  // Only a restart begins with shipments, or at another stage than kStaging.
  Receiver(Gate& gate, uint32_t partition, Tables tables, Stage stage = Stage::kStaging,
           uint64_t shipments = 0)
      : gate_(gate),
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
  void Discard();  // Needs mutex_.

  Gate& gate_;
  const uint32_t partition_;
  const Tables tables_;

  std::mutex mutex_;  // Held for a whole call, and before the gate's lock.
  std::atomic<Stage> stage_;
  std::atomic<uint64_t> shipments_;
  absl::Status failure_ = absl::AbortedError("the move is over");  // Once it has stopped.
};

}  // namespace embank
