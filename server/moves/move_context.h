#pragma once

#include <atomic>
#include <cstdint>

#include <absl/time/time.h>

#include "server/cuts/cuts.h"
#include "server/groups/rounds.h"
#include "server/kernels/device.h"
#include "server/net/peers.h"
#include "server/storage/gate.h"
#include "server/writes/committer.h"

namespace embank {

struct MoveCounts {
  std::atomic<int64_t> sent = 0;
  std::atomic<int64_t> received = 0;
  std::atomic<int64_t> abandoned = 0;  // Of those that it was sending.
  std::atomic<int64_t> sent_bytes = 0;

  void CountSent(const Shipment& shipment) {
    for (const Parcel& parcel : shipment.parcels)
      sent_bytes += static_cast<int64_t>(parcel.ids.size() * parcel.record_bytes);
  }
};

// The parts of a shard that its moves use. They all outlive the move.
struct MoveContext {
  Gate& gate;
  Committer& committer;
  Rounds& rounds;
  const Cuts& cuts;
  MoveCounts& counts;
  Peers* peers;  // Only a sender needs them.
  Device& device;
  absl::Duration patience;  // With a receiver that does not answer.
};

}  // namespace embank
