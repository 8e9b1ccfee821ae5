#include "server/moves/partition_transfer.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"

namespace embank {

void PartitionTransfer::SetWatched(bool watched) {
  absl::flat_hash_set<int64_t> forgotten;  // It is freed after the lock is released.
  MutexLock lock(stripe_.mutex);
  stripe_.written.watched = watched ? std::optional(partition_) : std::nullopt;
  stripe_.written.ids.swap(forgotten);
}

size_t PartitionTransfer::CountWritten() const {
  ReaderLock lock(stripe_.mutex);
  return stripe_.written.ids.size();
}

std::vector<int64_t> PartitionTransfer::TakeWritten() {
  absl::flat_hash_set<int64_t> written;
  {
    MutexLock lock(stripe_.mutex);
    stripe_.written.ids.swap(written);
  }
  return {written.begin(), written.end()};
}

Parcel PartitionTransfer::OpeningParcel() const {
  ReaderLock lock(stripe_.mutex);
  return table_.index().OpeningParcel(partition_);
}

Parcel PartitionTransfer::ParcelWith(RowList rows) const {
  Parcel parcel;
  parcel.record_bytes = WholeRecordBytes(table_.spec());
  const Buffer buffer = AllocateBuffer(rows.ids.size() * parcel.record_bytes);
  table_.CopyWholeRecords(rows, buffer.get());
  parcel.ids = std::move(rows.ids);
  parcel.records.resize(parcel.ids.size());
  for (size_t i = 0; i < parcel.ids.size(); ++i)
    parcel.records[i] = buffer.get() + i * parcel.record_bytes;
  parcel.owner = buffer;
  return parcel;
}

Parcel PartitionTransfer::NextParcel(std::optional<uint64_t>& cursor, size_t most) const {
  RowList rows;
  ReaderLock lock(stripe_.mutex);
  cursor = table_.index().List(partition_, *cursor, most, rows);
  return ParcelWith(std::move(rows));
}

Parcel PartitionTransfer::ParcelOf(std::span<const int64_t> ids) const {
  const std::vector<uint32_t> partitions(ids.size(), partition_);
  RowList rows;
  rows.records.resize(ids.size());
  std::vector<int64_t> removed_ids;
  ReaderLock lock(stripe_.mutex);
  table_.index().Find({ids, partitions}, rows.records);
  for (size_t i = 0; i < ids.size(); ++i)
    (rows.records[i] != nullptr ? rows.ids : removed_ids).push_back(ids[i]);
  std::erase(rows.records, nullptr);
  rows.steps = table_.index().Steps({rows.ids, partitions});
  Parcel parcel = ParcelWith(std::move(rows));
  parcel.removed_ids = std::move(removed_ids);
  return parcel;
}

absl::Status PartitionTransfer::Check(const Parcel& parcel) const {
  const TableSpec& spec = table_.spec();
  EMBANK_RETURN_IF_ERROR(CheckIds(parcel.ids, spec.rows));
  const Partitioner partitioner = table_.partitioner();
  const auto belongs = [&](int64_t id) { return partitioner.Partition(id) == partition_; };
  const bool fits =
      std::all_of(parcel.ids.begin(), parcel.ids.end(), belongs) &&
      (parcel.ids.empty() || std::cmp_equal(parcel.record_bytes, WholeRecordBytes(spec))) &&
      std::cmp_less_equal(static_cast<uint64_t>(parcel.expected_rows), UINT32_MAX) &&
      table_.index().Accepts(partition_, parcel);
  return fits ? absl::OkStatus() : absl::InvalidArgumentError("a parcel does not fit its table");
}

absl::Status PartitionTransfer::Unpack(const Parcel& parcel) {
  EMBANK_RETURN_IF_ERROR(Check(parcel));
  EMBANK_RETURN_IF_ERROR(table_.index().Import(partition_, parcel, stripe_.mutex));
  table_.RaiseStep(parcel.step);
  if (parcel.has_unfenced_clients) table_.NoteUnfencedClient();
  table_.marks().Import(partition_, parcel.marks, parcel.forgotten);
  return absl::OkStatus();
}

void PartitionTransfer::Discard() { table_.index().Discard(partition_, stripe_.mutex); }

}  // namespace embank
