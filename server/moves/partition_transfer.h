#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/base/thread_annotations.h>
#include <absl/status/status.h>

#include "common/model/shipment.h"
#include "server/storage/stored_table.h"

namespace embank {

// Takes one partition out of a table as parcels, or brings one in, while calls use the table. It
// keeps no state of its own. Only one thread at a time transfers a table's partitions.
class PartitionTransfer {
 public:
  PartitionTransfer(StoredTable& table, uint32_t partition)
      : table_(table), partition_(partition), stripe_(table.stripes().Of(partition)) {}

  // Starts or stops noting which of its IDs are written or removed.
  void SetWatched(bool watched);
  size_t CountWritten() const;
  std::vector<int64_t> TakeWritten();

  // Parcels lack their table's ID. The opening one has no rows.
  Parcel OpeningParcel() const;
  // Up to `most` rows from `cursor`, which starts at 0 and is left empty at the end.
  Parcel NextParcel(std::optional<uint64_t>& cursor, size_t most) const;
  // The rows with these IDs. Those that are no longer stored are listed as removed.
  Parcel ParcelOf(std::span<const int64_t> ids) const;
  // The last two are for a partition that the table neither serves nor counts.
  absl::Status Unpack(const Parcel& parcel);
  void Discard();

 private:
  Parcel ParcelWith(RowList rows) const ABSL_SHARED_LOCKS_REQUIRED(stripe_.mutex);
  absl::Status Check(const Parcel& parcel) const;

  StoredTable& table_;
  const uint32_t partition_;
  Stripe& stripe_;
};

}  // namespace embank
