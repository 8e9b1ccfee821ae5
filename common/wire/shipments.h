#pragma once

#include <cstdint>

#include <absl/status/statusor.h>

#include "common/model/shipment.h"
#include "common/wire/message.h"

namespace embank::wire {

// A ShipRequest for the shard with this instance.
Message EncodeShipment(const Shipment& shipment, uint64_t instance);

struct AddressedShipment {
  Shipment shipment;
  uint64_t instance = 0;
};

// The records point into `message`.
absl::StatusOr<AddressedShipment> DecodeShipment(const Message& message);

}  // namespace embank::wire
