#pragma once

#include <absl/status/statusor.h>

#include "common/model/shipment.h"
#include "common/wire/message.h"
#include "server/replication/shared_node.h"

namespace embank {

// A shard's side as a backup or a joiner. Neither call takes a pass through the gate, because the
// primary's own gate may be waiting for it.

absl::StatusOr<wire::Message> AcceptEntry(SharedNode& node, const wire::Message& entry,
                                          std::shared_ptr<wire::Arena> reply_memory);

absl::Status TakeJoinShipment(SharedNode& node, const Shipment& shipment);

}  // namespace embank
