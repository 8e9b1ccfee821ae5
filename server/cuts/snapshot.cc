#include "server/cuts/snapshot.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>
#include <utility>

#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/model/spec.h"
#include "server/kernels/host_records.h"

namespace embank {
namespace {

constexpr int64_t kBucketRows = 1024;
constexpr int64_t kKeptEntryBytes = 32;  // An entry has 17, and its map is about half full.

int BucketShift(StoredTable& table) {
  const auto buckets = static_cast<uint64_t>(table.RowsPerPartition() / kBucketRows);
  const int position_bits = static_cast<int>(std::bit_width(table.index().last_position()));
  return std::clamp(position_bits - static_cast<int>(std::bit_width(buckets)), 0, 63);
}

absl::Status ReadAfterRelease() {
  return absl::InvalidArgumentError("these rows of the cut have been released");
}

}  // namespace

Snapshot::Snapshot(std::shared_ptr<StoredTable> table, const TableMemory& memory, bool is_live)
    : table_(std::move(table)),
      is_live_(is_live),
      last_position_(table_->index().last_position()),
      shift_(BucketShift(*table_)),
      had_(table_->partitioner().partitions()),
      reservation_(memory.budget, Reservation::Borrowed()),
      pool_(table_->format().record_bytes, {HostDevice(), memory.budget, memory.available_on_host},
            reservation_),
      buckets_(table_->partitioner().partitions()) {
  for (uint32_t partition = 0; partition < had_.size(); ++partition)
    had_[partition] = table_->Serves(partition);
  try {
    if (!is_live) table_->stripes().Add(*this);
  } catch (const std::bad_alloc&) {
    table_->stripes().Remove(*this);
    throw;
  }
}

absl::Status Snapshot::CheckHas(uint32_t partition) const {
  if (had_[partition]) return absl::OkStatus();
  return absl::DeadlineExceededError(
      "it has taken over rows from a shard that no longer had the save's snapshot; save again");
}

PositionRange Snapshot::RangeOf(uint64_t bucket) const {
  const uint64_t first = bucket << shift_;
  return {first, std::min(first + ((uint64_t{1} << shift_) - 1), last_position_)};
}

Snapshot::Bucket& Snapshot::BucketAt(uint32_t partition, uint64_t position) {
  std::vector<Bucket>& buckets = buckets_[partition];
  if (buckets.empty()) {
    buckets.resize(BucketCount());
    reservation_.ForceGrow(static_cast<int64_t>(buckets.size() * sizeof(Bucket)));
  }
  return buckets[position >> shift_];
}

const Snapshot::Bucket* Snapshot::FindBucket(uint32_t partition, uint64_t position) const {
  return buckets_[partition].empty() ? nullptr : &buckets_[partition][position >> shift_];
}

absl::Status Snapshot::Preserve(Keys keys) {
  had_writes_.store(true, std::memory_order_relaxed);
  RowIndex& index = table_->index();
  PerRow<uint64_t> positions(keys.ids.size());
  index.Positions(keys, positions);
  PerRow<Bucket*> buckets(positions.size());
  for (size_t i = 0; i < buckets.size(); ++i) {
    buckets[i] = &BucketAt(keys.partitions[i], positions[i]);
    buckets[i]->rows.prefetch(keys.ids[i]);
  }
  PerRow<int64_t> ids;
  PerRow<uint32_t> partitions;
  for (size_t i = 0; i < positions.size(); ++i) {
    if (!had_[keys.partitions[i]] || buckets[i]->released || buckets[i]->rows.contains(keys.ids[i]))
      continue;
    buckets[ids.size()] = buckets[i];
    ids.push_back(keys.ids[i]);
    partitions.push_back(keys.partitions[i]);
  }
  if (ids.empty()) return absl::OkStatus();

  PerRow<std::byte*> records(ids.size());
  const size_t stored = ids.size() - index.Find({ids, partitions}, records);
  const int64_t entry_bytes = std::ssize(ids) * kKeptEntryBytes;
  if (!reservation_.TryGrow(entry_bytes)) return reservation_.budget().HoldWrite();
  std::vector<uint32_t> numbers;
  if (!pool_.Take(stored, numbers).ok()) {
    reservation_.Shrink(entry_bytes);
    return reservation_.budget().HoldWrite();
  }

  size_t count = 0;  // The stored rows move to the front.
  for (size_t i = 0; i < ids.size(); ++i) {
    if (records[i] == nullptr) continue;
    std::swap(ids[count], ids[i]);
    std::swap(partitions[count], partitions[i]);
    std::swap(buckets[count], buckets[i]);
    records[count++] = records[i];
  }
  PerRow<std::byte*> copies(stored);
  for (size_t i = 0; i < stored; ++i) copies[i] = pool_.Address(numbers[i]);
  table_->device().Read(table_->format(), {records.data(), stored}, copies);
  const std::vector<uint32_t> steps =
      index.Steps({{ids.data(), stored}, {partitions.data(), stored}});
  for (size_t i = 0; i < ids.size(); ++i) {
    buckets[i]->rows.try_emplace(
        ids[i], Kept{i < stored ? numbers[i] : 0, i < steps.size() ? steps[i] : 0});
  }
  return absl::OkStatus();
}

void Snapshot::Release(uint32_t partition, PositionRange range) {
  range.last = std::min(range.last, last_position_);
  if (range.first > range.last) return;
  uint64_t end = range.last >> shift_;
  if (RangeOf(end).last == range.last) ++end;
  std::vector<uint32_t> numbers;
  for (; end > 0 && RangeOf(end - 1).first >= range.first; --end) {
    MutexLock lock(table_->stripes().Of(partition).mutex);
    Bucket& bucket = BucketAt(partition, RangeOf(end - 1).first);
    if (std::exchange(bucket.released, true)) return;
    const auto rows = std::exchange(bucket.rows, {});
    lock.Unlock();
    numbers.clear();
    for (const auto& [id, kept] : rows) {
      if (kept.record != 0) numbers.push_back(kept.record);
    }
    pool_.Give(numbers);
    reservation_.Shrink(std::ssize(rows) * kKeptEntryBytes);
  }
}

absl::Status Snapshot::ReadRecords(const Selection& selection, std::byte* out) const {
  const RecordFormat& format = table_->format();
  const auto read = [&](size_t stripe, const Selection::Slice& slice) {
    const Keys keys = slice.keys;
    PerRow<std::byte*> rows(slice.size());
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = out + slice.positions[i] * format.record_bytes;
    PerRow<std::byte*> records(rows.size());
    PerRow<uint64_t> positions(rows.size());
    ReaderLock lock(table_->stripes()[stripe].mutex);
    table_->index().Find(keys, records);
    table_->index().Positions(keys, positions);
    table_->device().Read(format, records, rows);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!had_[keys.partitions[i]]) return CheckHas(keys.partitions[i]);
      const Bucket* const bucket = FindBucket(keys.partitions[i], positions[i]);
      if (bucket == nullptr) continue;
      if (bucket->released) return ReadAfterRelease();
      if (const auto kept = bucket->rows.find(keys.ids[i]); kept != bucket->rows.end())
        memcpy(rows[i], pool_.Address(kept->second.record), format.record_bytes);
    }
    return absl::OkStatus();
  };
  return table_->stripes().ForEach(selection, format.weight_bytes, read);
}

std::vector<uint64_t> Snapshot::PositionsOf(uint32_t partition,
                                            const std::vector<int64_t>& ids) const {
  const std::vector<uint32_t> partitions(ids.size(), partition);
  std::vector<uint64_t> positions(ids.size());
  table_->index().Positions({ids, partitions}, positions);
  return positions;
}

// `range` is within one bucket.
std::vector<Snapshot::Row> Snapshot::RowsIn(uint32_t partition, PositionRange range,
                                            const ChangesIn* changes) const {
  RowList live;
  for (const PositionRange& part :
       changes != nullptr ? changes->Ranges(partition, range) : std::vector{range})
    table_->index().ListRange(partition, part, live);
  const Bucket* const bucket = FindBucket(partition, range.first);
  std::vector<Row> rows;
  rows.reserve(live.ids.size());
  for (size_t i = 0; i < live.ids.size(); ++i) {
    if (bucket == nullptr || !bucket->rows.contains(live.ids[i]))
      rows.push_back({live.ids[i], live.records[i], live.steps.empty() ? 0 : live.steps[i], false});
  }
  if (bucket == nullptr) return rows;

  std::vector<int64_t> ids;
  for (const auto& [id, kept] : bucket->rows) {
    if (kept.record != 0) ids.push_back(id);
  }
  const std::vector<uint64_t> positions = PositionsOf(partition, ids);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (positions[i] < range.first ||
        (changes != nullptr && !changes->Has(partition, positions[i])))
      continue;
    const Kept& kept = bucket->rows.at(ids[i]);
    rows.push_back({ids[i], pool_.Address(kept.record), kept.step, true});
  }
  return rows;
}

uint64_t Snapshot::KeepLowest(uint32_t partition, size_t most, std::vector<Row>& rows) const {
  std::vector<int64_t> ids(rows.size());
  std::ranges::transform(rows, ids.begin(), &Row::id);
  const std::vector<uint64_t> positions = PositionsOf(partition, ids);
  std::vector<uint64_t> sorted = positions;
  std::ranges::nth_element(sorted, sorted.begin() + static_cast<ptrdiff_t>(most));
  size_t count = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (positions[i] < sorted[most]) rows[count++] = rows[i];
  }
  rows.resize(count);
  return sorted[most];
}

void Snapshot::Copy(const std::vector<Row>& rows, std::byte* out) const {
  const RecordFormat& format = table_->format();
  const size_t whole_bytes = WholeRecordBytes(table_->spec());
  std::vector<std::byte*> records;
  std::vector<std::byte*> copies;
  for (const Row& row : rows) {
    if (row.is_kept) {
      memcpy(out, row.record, format.record_bytes);
    } else {
      records.push_back(row.record);
      copies.push_back(out);
    }
    if (whole_bytes > format.record_bytes) Store(out + format.record_bytes, 0, row.step);
    out += whole_bytes;
  }
  if (!records.empty()) table_->device().Read(format, records, copies);
}

absl::Status Snapshot::CopyWeights(const std::vector<Row>& rows, DType dtype,
                                   std::byte* out) const {
  const RecordFormat& format = table_->format();
  std::vector<int64_t> ids(rows.size());
  std::vector<std::byte*> records(rows.size());
  std::ranges::transform(rows, ids.begin(), &Row::id);
  std::ranges::transform(rows, records.begin(), &Row::record);
  const std::vector<std::byte*> copies = RowsAt(out, rows.size(), RowBytes(dtype, format.dim));
  absl::Status status;
  WithHostRecords(table_->device(), format, records, [&](Part part, Records on_host) {
    status.Update(ConvertRows(format.dtype, dtype, format.dim, {on_host.data(), part.count},
                              part.Of(std::span(copies)), part.Of(std::span(ids))));
  });
  return status;
}

void Snapshot::LeaveOutStored(uint32_t partition, size_t first, std::vector<int64_t>& ids) const {
  const std::vector<uint32_t> partitions(ids.size() - first, partition);
  std::vector<std::byte*> records(partitions.size());
  ReaderLock lock(table_->stripes().Of(partition).mutex);
  table_->index().Find({std::span(ids).subspan(first), partitions}, records);
  size_t kept = first;
  for (size_t i = 0; i < records.size(); ++i) {
    if (records[i] == nullptr) ids[kept++] = ids[first + i];
  }
  ids.resize(kept);
}

absl::StatusOr<std::optional<uint64_t>> Snapshot::List(uint32_t partition, uint64_t cursor,
                                                       size_t most, const ChangesIn* changes,
                                                       std::vector<int64_t>& ids, std::byte* out,
                                                       std::optional<DType> weights_as) const {
  if (weights_as && !is_live_) return absl::InvalidArgumentError("weights_as needs a live cut");
  const TableSpec& spec = table_->spec();
  const size_t row_bytes = weights_as ? RowBytes(*weights_as, spec.dim) : WholeRecordBytes(spec);
  for (bool more = cursor <= last_position_; more;) {
    if (most == 0) return cursor;
    const PositionRange range{cursor, RangeOf(cursor >> shift_).last};
    more = range.last < last_position_;
    ReaderLock lock(table_->stripes().Of(partition).mutex);
    if (const Bucket* bucket = FindBucket(partition, cursor); bucket != nullptr && bucket->released)
      return ReadAfterRelease();
    std::vector<Row> rows = RowsIn(partition, range, changes);
    cursor = range.last + 1;
    if (rows.size() > most) {
      cursor = KeepLowest(partition, most, rows);
      more = true;
    }
    if (weights_as) {
      EMBANK_RETURN_IF_ERROR(CopyWeights(rows, *weights_as, out));
    } else {
      Copy(rows, out);
    }
    for (const Row& row : rows) ids.push_back(row.id);
    out += rows.size() * row_bytes;
    most -= rows.size();
  }
  return std::nullopt;
}

}  // namespace embank
