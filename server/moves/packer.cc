#include "server/moves/packer.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "server/moves/partition_transfer.h"

namespace embank {
namespace {

// A shipment has less than twice this. IDs and marks count as more than they are, which keeps those
// that travel in its header within kMaxRequestHeaderBytes.
constexpr size_t kShipmentBytes = size_t{2} << 20;
constexpr size_t kIdBytes = 32;
constexpr size_t kMarkBytes = 128;

size_t RowBytesOf(const StoredTable& table) { return WholeRecordBytes(table.spec()) + kIdBytes; }

size_t RowsPerParcel(const StoredTable& table) { return kShipmentBytes / RowBytesOf(table) + 1; }

}  // namespace

absl::Status Packer::Add(uint64_t table_id, Parcel parcel) {
  parcel.table_id = table_id;
  bytes_ += parcel.ids.size() * (parcel.record_bytes + kIdBytes) +
            parcel.removed_ids.size() * kIdBytes + (parcel.marks.size() + 1) * kMarkBytes;
  shipment_.parcels.push_back(std::move(parcel));
  return bytes_ < kShipmentBytes ? absl::OkStatus() : Send();
}

absl::Status Packer::Send() {
  Shipment shipment = std::exchange(shipment_, {});
  shipment.partition = partition_;
  sent_bytes_ += std::exchange(bytes_, 0);
  return send_(shipment);
}

absl::Status Packer::Flush() { return shipment_.parcels.empty() ? absl::OkStatus() : Send(); }

absl::Status Packer::AddAllRows() {
  for (const auto& [id, table] : tables_) {
    const PartitionTransfer transfer(*table, partition_);
    EMBANK_RETURN_IF_ERROR(Add(id, transfer.OpeningParcel()));
    for (std::optional<uint64_t> cursor = 0; cursor;)
      EMBANK_RETURN_IF_ERROR(Add(id, transfer.NextParcel(cursor, RowsPerParcel(*table))));
  }
  return absl::OkStatus();
}

absl::Status Packer::AddWrittenRows() {
  for (const auto& [id, table] : tables_) {
    PartitionTransfer transfer(*table, partition_);
    const std::vector<int64_t> written = transfer.TakeWritten();
    for (std::span<const int64_t> rest = written; !rest.empty();) {
      const size_t count = std::min(rest.size(), RowsPerParcel(*table));
      EMBANK_RETURN_IF_ERROR(Add(id, transfer.ParcelOf(rest.first(count))));
      rest = rest.subspan(count);
    }
  }
  return absl::OkStatus();
}

absl::Status Packer::Complete(const PartitionSet& along) {
  for (const auto& [id, table] : tables_) {
    const std::vector<Mark> marks = table->marks().Export(partition_, along);
    std::span<const Mark> rest = marks;
    do {
      const auto some = rest.first(std::min(rest.size(), kShipmentBytes / kMarkBytes));
      EMBANK_RETURN_IF_ERROR(Add(id, {.marks = {some.begin(), some.end()},
                                      .step = table->step(),
                                      .forgotten = table->marks().forgotten(),
                                      .has_unfenced_clients = table->has_unfenced_clients(),
                                      .removed_rows = table->index().displaced(partition_)}));
      rest = rest.subspan(some.size());
    } while (!rest.empty());
  }
  shipment_.completes = true;
  return Send();
}

size_t Packer::WrittenBytes() const {
  size_t bytes = 0;
  for (const auto& [id, table] : tables_)
    bytes += PartitionTransfer(*table, partition_).CountWritten() * RowBytesOf(*table);
  return bytes;
}

}  // namespace embank
