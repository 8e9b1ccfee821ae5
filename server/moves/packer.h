#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include <absl/status/status.h>

#include "common/model/shipment.h"
#include "server/storage/stored_table.h"

namespace embank {

// Turns one partition of all the tables into shipments of a few megabytes.
class Packer {
 public:
  // `tables` must outlive it. `send` gets shipments that have only their partition and content.
  Packer(const Tables& tables, uint32_t partition, std::function<absl::Status(Shipment&)> send)
      : tables_(tables), partition_(partition), send_(std::move(send)) {}

  absl::Status AddAllRows();
  absl::Status AddWrittenRows();  // Since they were last added, of tables that watch the partition.
  absl::Status Flush();           // Sends what has been added, if anything.

  // Adds the marks and the steps, and sends a shipment that completes the partition. For `along`,
  // see Marks::Export.
  absl::Status Complete(const PartitionSet& along = {});

  size_t WrittenBytes() const;
  size_t sent_bytes() const { return sent_bytes_; }

 private:
  absl::Status Add(uint64_t table_id, Parcel parcel);
  absl::Status Send();

  const Tables& tables_;
  const uint32_t partition_;
  const std::function<absl::Status(Shipment&)> send_;
  Shipment shipment_;
  size_t bytes_ = 0;  // In shipment_.
  size_t sent_bytes_ = 0;
};

}  // namespace embank
