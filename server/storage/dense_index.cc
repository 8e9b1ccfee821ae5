#include "server/storage/dense_index.h"

#include <algorithm>
#include <string>

#include "common/base/buffer.h"
#include "common/base/pages.h"
#include "common/base/status_macros.h"

namespace embank {

DenseIndex::DenseIndex(Partitioner partitioner, int64_t rows, const RecordFormat& format,
                       Device& device)
    : partitioner_(partitioner),
      rows_(rows),
      format_(format),
      device_(device),
      blocks_(partitioner.partitions()),
      starts_(partitioner.partitions()) {}

absl::Status DenseIndex::Add(std::span<const uint32_t> partitions) {
  constexpr size_t kGpuBlockBytes = size_t{64} << 20;
  const size_t partition_bytes = (partitioner_.Slot(rows_) + 1) * format_.record_bytes;
  const size_t most =
      device_.is_host() ? partitions.size() : std::max<size_t>(kGpuBlockBytes / partition_bytes, 1);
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
    *block = device_.Allocate(bytes, refusal);
    if (!*block) return absl::ResourceExhaustedError(refusal);
  }
  std::byte* next = block->get();
  for (uint32_t partition : partitions) {
    blocks_[partition] = block;
    starts_[partition] = next;
    next += RowsIn(partition) * format_.record_bytes;
  }
  return absl::OkStatus();
}

void DenseIndex::Remove(uint32_t partition) {
  const std::shared_ptr<Device::Memory> block = std::move(blocks_[partition]);
  if (block.use_count() <= 1) return;
  if (device_.is_host())
    return DiscardPages(starts_[partition], RowsIn(partition) * format_.record_bytes);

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
    device_.Read(format_, addresses(from + first * record_bytes, size), rows);
    device_.Write(format_, addresses(to + first * record_bytes, size), {rows.data(), size});
  }
}

}  // namespace embank
