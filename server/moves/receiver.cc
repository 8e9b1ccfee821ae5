#include "server/moves/receiver.h"

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/moves/partition_transfer.h"

namespace embank {

absl::Status Unpack(const Shipment& shipment, const Tables& tables) {
  for (const Parcel& parcel : shipment.parcels) {
    const auto found = tables.find(parcel.table_id);
    if (found == tables.end()) return absl::InvalidArgumentError("a parcel is for no table");
    StoredTable& table = *found->second;
    EMBANK_RETURN_IF_ERROR(
        AboutTable(table.spec().name, PartitionTransfer(table, shipment.partition).Unpack(parcel)));
  }
  return absl::OkStatus();
}

absl::Status Receiver::Take(const Shipment& shipment) {
  MutexLock lock(mutex_);
  if (stage_ == Stage::kStopped) return failure_;
  if (shipment.sequence <= shipments_) return absl::OkStatus();
  if (shipment.partition != partition_ || stage_ == Stage::kActive)
    return absl::InvalidArgumentError("the shipment is not part of the move");
  if (shipment.sequence != shipments_ + 1)
    return absl::AbortedError("it restarted during the move");
  if (absl::Status status = CatchExhaustion("it", [&] { return Unpack(shipment, tables_); });
      !status.ok()) {
    Discard();
    return failure_ = status;
  }
  ++shipments_;
  if (shipment.completes) stage_ = Stage::kWhole;
  return absl::OkStatus();
}

absl::Status Receiver::Activate() {
  MutexLock lock(mutex_);
  if (stage_ == Stage::kActive) return absl::OkStatus();
  if (stage_ != Stage::kWhole)
    return absl::FailedPreconditionError("it has not staged the whole partition");
  const Gate::Closed closed(context_.gate);
  for (const auto& [id, table] : tables_) {
    table->SetCounted(partition_, true);
    table->SetServed(partition_, true);
  }
  stage_ = Stage::kActive;
  ++context_.counts.received;
  return absl::OkStatus();
}

void Receiver::Stop() {
  MutexLock lock(mutex_);
  if (stage_ == Stage::kStaging || stage_ == Stage::kWhole) Discard();
}

void Receiver::Discard() {
  stage_ = Stage::kStopped;
  for (const auto& [id, table] : tables_) PartitionTransfer(*table, partition_).Discard();
}

}  // namespace embank
