#include "server/storage/dense_index.h"

#include <algorithm>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/buffer.h"
#include "common/base/pages.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {

DenseIndex::DenseIndex(Partitioner partitioner, int64_t rows, const RecordFormat& format,
                       TableMemory memory, Reservation& reservation)
    : partitioner_(partitioner),
      rows_(rows),
      format_(format),
      memory_(std::move(memory)),
      reservation_(reservation),
      blocks_(partitioner.partitions()),
      starts_(partitioner.partitions()) {}

absl::StatusOr<std::unique_ptr<RowIndex>> DenseIndex::Allocate(
    Partitioner partitioner, int64_t rows, std::span<const uint32_t> partitions,
    const RecordFormat& format, const TableMemory& memory, Reservation& reservation) {
  std::unique_ptr<DenseIndex> index(new DenseIndex(partitioner, rows, format, memory, reservation));
  index->size_ = partitioner.RowsIn(partitions, rows);
  int64_t bytes = 0;
  if (__builtin_mul_overflow(index->size(), format.record_bytes, &bytes) ||
      !reservation.TryGrow(bytes)) {
    return absl::ResourceExhaustedError("the memory limit is too low");
  }
  EMBANK_RETURN_IF_ERROR(index->AddBlocks(partitions));
  return index;
}

void DenseIndex::SetCounted(uint32_t partition, bool counted) {
  size_ += counted ? RowsIn(partition) : -RowsIn(partition);
}

const std::byte* DenseIndex::FixedRecord(uint32_t partition, int64_t id) const {
  return memory_.device.is_host() ? Record(partition, partitioner_.Slot(id)) : nullptr;
}

size_t DenseIndex::Find(Keys keys, std::span<std::byte*> records) const {
  for (size_t i = 0; i < records.size(); ++i)
    records[i] = Record(keys.partitions[i], partitioner_.Slot(keys.ids[i]));
  return 0;
}

std::optional<uint64_t> DenseIndex::List(uint32_t partition, uint64_t cursor, size_t most,
                                         RowList& rows) const {
  const uint64_t end = RowsIn(partition);
  const size_t count = cursor < end ? std::min<uint64_t>(end - cursor, most) : 0;
  rows.ids.resize(count);
  rows.records.resize(count);
  for (size_t i = 0; i < count; ++i, ++cursor) {
    rows.ids[i] = partitioner_.Id(partition, cursor);
    rows.records[i] = Record(partition, cursor);
  }
  return cursor < end ? std::optional(cursor) : std::nullopt;
}

void DenseIndex::Positions(Keys keys, std::span<uint64_t> positions) const {
  for (size_t i = 0; i < positions.size(); ++i) positions[i] = partitioner_.Slot(keys.ids[i]);
}

void DenseIndex::ListRange(uint32_t partition, PositionRange range, RowList& rows) const {
  const uint64_t end = RowsIn(partition);
  for (uint64_t slot = range.first; slot <= range.last && slot < end; ++slot) {
    rows.ids.push_back(partitioner_.Id(partition, slot));
    rows.records.push_back(Record(partition, slot));
  }
}

// No other thread uses the partition's records, so this never takes the lock.
absl::Status DenseIndex::Import(uint32_t partition, const Parcel& parcel,
                                FairSharedMutex& /*mutex*/) {
  const auto refuse = [&](const char* holder, int64_t free) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a partition needs ", FormatBytes(static_cast<double>(BytesOf(partition))),
                     ", but ", holder, " has ", FormatBytes(static_cast<double>(free)), " free"));
  };
  if (!Has(partition)) {
    if (!reservation_.TryGrow(BytesOf(partition)))
      return refuse("the shard", memory_.budget.free());
    const absl::Status added = AddBlocks({&partition, 1});
    if (!added.ok()) reservation_.Shrink(BytesOf(partition));
    EMBANK_RETURN_IF_ERROR(added);
  }
  // Small parcels are within the spare bytes, and asking takes longer than copying them.
  constexpr size_t kSmallBytes = size_t{256} << 10;
  if (memory_.device.is_host() && parcel.ids.size() * parcel.record_bytes > kSmallBytes) {
    if (const int64_t left = memory_.available_on_host(); left < TableMemory::kSpareBytes)
      return refuse("the shard's machine or cgroup", left);
  }
  std::vector<std::byte*> records(parcel.ids.size());
  for (size_t i = 0; i < records.size(); ++i)
    records[i] = Record(partition, partitioner_.Slot(parcel.ids[i]));
  memory_.device.Write(format_, records, parcel.records);
  return absl::OkStatus();
}

void DenseIndex::Discard(uint32_t partition, FairSharedMutex& mutex) {
  if (!Has(partition)) return;
  if (memory_.device.is_host()) {
    RemoveFromBlock(partition);
  } else {
    MutexLock lock(mutex);  // On a GPU it is the table's only lock, so it covers the whole block.
    RemoveFromBlock(partition);
  }
  reservation_.Shrink(BytesOf(partition));
}

absl::Status DenseIndex::AddBlocks(std::span<const uint32_t> partitions) {
  constexpr size_t kGpuBlockBytes = size_t{64} << 20;
  const size_t partition_bytes = (partitioner_.Slot(rows_) + 1) * format_.record_bytes;
  const size_t most = memory_.device.is_host()
                          ? partitions.size()
                          : std::max<size_t>(kGpuBlockBytes / partition_bytes, 1);
  for (size_t first = 0; first < partitions.size(); first += most) {
    EMBANK_RETURN_IF_ERROR(
        AddBlock(partitions.subspan(first, std::min(most, partitions.size() - first))));
  }
  return absl::OkStatus();
}

absl::Status DenseIndex::AddBlock(std::span<const uint32_t> partitions) {
  const auto block = std::make_shared<Device::Memory>();
  if (const size_t bytes = partitioner_.RowsIn(partitions, rows_) * format_.record_bytes;
      bytes > 0) {
    std::string refusal;
    *block = memory_.device.Allocate(bytes, refusal);
    if (!*block) return absl::ResourceExhaustedError(refusal);
  }
  std::byte* next = block->get();
  for (uint32_t partition : partitions) {
    blocks_[partition] = block;
    starts_[partition] = next;
    next += BytesOf(partition);
  }
  return absl::OkStatus();
}

void DenseIndex::RemoveFromBlock(uint32_t partition) {
  const std::shared_ptr<Device::Memory> block = std::move(blocks_[partition]);
  if (block.use_count() <= 1) return;
  if (memory_.device.is_host()) return DiscardPages(starts_[partition], BytesOf(partition));

  std::vector<uint32_t> staying;
  for (uint32_t other = 0; other < blocks_.size(); ++other) {
    if (blocks_[other] == block) staying.push_back(other);
  }
  const std::vector<std::byte*> old = starts_;
  if (!AddBlock(staying).ok()) return;  // The hole stays until another partition leaves.
  for (uint32_t other : staying) Copy(old[other], starts_[other], RowsIn(other));
}

void DenseIndex::Copy(std::byte* from, std::byte* to, size_t count) {
  const size_t record_bytes = format_.record_bytes;
  const size_t most = std::min(count, std::max<size_t>((size_t{4} << 20) / record_bytes, 1));
  const Buffer staged = AllocateBuffer(most * record_bytes);
  const auto addresses = [&](std::byte* start, size_t size) {
    std::vector<std::byte*> all(size);
    for (size_t i = 0; i < size; ++i) all[i] = start + i * record_bytes;
    return all;
  };
  for (size_t first = 0; first < count; first += most) {
    const size_t size = std::min(most, count - first);
    const std::vector<std::byte*> rows = addresses(staged.get(), size);
    memory_.device.Read(format_, addresses(from + first * record_bytes, size), rows);
    memory_.device.Write(format_, addresses(to + first * record_bytes, size), {rows.data(), size});
  }
}

}  // namespace embank
