#include "server/storage/stored_table.h"

#include <algorithm>
#include <array>

#include <absl/strings/str_cat.h>

#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/rows/prefetch.h"
#include "server/storage/dense_index.h"
#include "server/storage/growing_index.h"

namespace embank {

// On a GPU there is one stripe, so that a small request is one launch. OnThreads cuts up a
// large one.
StoredTable::StoredTable(const TableSpec& spec, Partitioner partitioner, const TableMemory& memory,
                         const TableExtras& extras)
    : spec_(spec),
      id_(extras.id),
      salt_(extras.salt),
      format_(MakeRecordFormat(spec)),
      init_(MakeInitRule(spec.init)),
      initial_state_(InitialState(spec.optimizer)),
      partitioner_(partitioner),
      device_(memory.device),
      reservation_(memory.budget, memory.credit),
      stripes_(device_.is_host() ? Selection::kMostStripes : 1, partitioner),
      marks_(partitioner.partitions(), reservation_),
      is_served_(partitioner.partitions()),
      is_counted_(partitioner.partitions()) {}

absl::StatusOr<std::unique_ptr<StoredTable>> StoredTable::Allocate(
    const TableSpec& spec, Partitioner partitioner, std::span<const uint32_t> partitions,
    const TableMemory& memory, const TableExtras& extras) {
  std::unique_ptr<StoredTable> table(new StoredTable(spec, partitioner, memory, extras));
  for (uint32_t partition : partitions)
    table->is_served_[partition] = table->is_counted_[partition] = 1;
  if (spec.grow) {
    table->index_ = std::make_unique<GrowingIndex>(
        partitioner.partitions(), extras.salt != 0 ? extras.salt : RandomId(), table->shares(),
        table->format_, memory, table->reservation_);
  } else {
    std::vector<uint32_t> held(partitions.begin(), partitions.end());
    held.insert(held.end(), extras.backups.begin(), extras.backups.end());
    EMBANK_ASSIGN_OR_RETURN(
        table->index_, DenseIndex::Allocate(partitioner, spec.rows, held, table->format_, memory,
                                            table->reservation_));
  }
  for (const uint32_t partition : extras.backups) table->index_->SetCounted(partition, false);
  return table;
}

// It takes no lock, because nothing else uses the table yet, and it allocates nothing.
void StoredTable::Initialize(uint32_t partition, int64_t begin, int64_t end) {
  constexpr int64_t kBatch = 8192;
  std::array<int64_t, kBatch> ids;
  std::array<uint32_t, kBatch> partitions;
  std::array<uint64_t, kBatch> keys;
  std::array<std::byte*, kBatch> records;
  for (; begin < end; begin += kBatch) {
    const size_t count = std::min(kBatch, end - begin);
    for (size_t i = 0; i < count; ++i) {
      ids[i] = partitioner_.Id(partition, begin + i);
      partitions[i] = partition;
      keys[i] = RowKey(*spec_.seed, ids[i]);
    }
    index_->Find({{ids.data(), count}, {partitions.data(), count}}, {records.data(), count});
    InitializeRecords({keys.data(), count}, {records.data(), count});
  }
}

void StoredTable::InitializeRecords(std::span<const uint64_t> keys, Records records) {
  device_.Initialize(format_, {init_, keys}, initial_state_, records);
}

void StoredTable::SetCounted(uint32_t partition, bool counted) {
  MutexLock lock(stripes_.Of(partition).mutex);
  index_->SetCounted(partition, counted);
  is_counted_[partition] = counted ? 1 : 0;
  ++tenure_;
}

int64_t StoredTable::RowsPerPartition() const {
  return stored_rows() / std::max<int64_t>(std::ranges::count(is_served_, 1), 1);
}

int64_t StoredTable::removed_rows() const {
  int64_t rows = 0;
  for (uint32_t partition = 0; spec_.max_rows != 0 && partition < is_served_.size(); ++partition)
    rows += Serves(partition) ? index_->displaced(partition) : 0;
  return rows;
}

absl::Status StoredTable::CheckServes(std::span<const uint32_t> partitions) const {
  for (uint32_t partition : partitions) {
    if (partition >= is_served_.size())
      return absl::InvalidArgumentError(absl::StrCat("there is no partition ", partition));
    if (is_served_[partition] == 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("partition ", partition, " is moving, or another shard holds it"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Selection> StoredTable::Select(std::span<const int64_t> ids) const {
  EMBANK_RETURN_IF_ERROR(CheckIds(ids, spec_.rows));
  return Selection::Sort(ids, partitioner_, is_served_);
}

void StoredTable::Prefetch(std::span<const int64_t> ids) const {
  const RowPrefetcher prefetcher(format_.weight_bytes);
  for (const int64_t id : ids) {
    const uint32_t partition = partitioner_.Partition(id);
    if (id < 0 || id >= spec_.rows || is_served_[partition] == 0) continue;
    if (const std::byte* record = index_->FixedRecord(partition, id)) prefetcher.Fetch(record);
  }
}

void StoredTable::Read(const Stripe& stripe, Keys keys,
                       absl::FunctionRef<void(Records, const InitialValues&)> kernel) const {
  PerRow<std::byte*> records(keys.ids.size());
  std::vector<uint64_t> row_keys;
  ReaderLock lock(stripe.mutex);
  if (index_->Find(keys, records) > 0) {
    row_keys.resize(records.size());
    for (size_t i = 0; i < records.size(); ++i) {
      if (records[i] == nullptr) row_keys[i] = RowKey(*spec_.seed, keys.ids[i]);
    }
  }
  kernel(records, {init_, row_keys});
}

void StoredTable::Lookup(const Selection& selection, std::byte* out,
                         std::span<const uint32_t> places) const {
  traffic_.rows_read += std::ssize(selection);
  const auto look_up = [&](size_t stripe, const Selection::Slice& slice) {
    PerRow<std::byte*> rows(slice.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      const size_t position = slice.positions[i];
      rows[i] = out + (places.empty() ? position * format_.dim : places[position]) * sizeof(float);
    }
    Read(stripes_[stripe], slice.keys, [&](Records records, const InitialValues& initial) {
      device_.Gather(format_, records, initial, rows);
    });
    return absl::OkStatus();
  };
  stripes_.ForEach(selection, format_.weight_bytes, look_up).IgnoreError();
}

void StoredTable::ReadRecords(const Selection& selection, std::byte* out) const {
  const auto read = [&](size_t stripe, const Selection::Slice& slice) {
    PerRow<std::byte*> rows(slice.size());
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = out + slice.positions[i] * format_.record_bytes;
    Read(stripes_[stripe], slice.keys, [&](Records records, const InitialValues& initial) {
      if (initial.keys.empty()) return device_.Read(format_, records, rows);
      PerRow<std::byte*> stored;
      PerRow<std::byte*> copies;
      for (size_t i = 0; i < rows.size(); ++i) {
        if (records[i] == nullptr) {
          HostDevice().Initialize(format_, {init_, initial.keys.subspan(i, 1)}, initial_state_,
                                  {&rows[i], 1});
        } else {
          stored.push_back(records[i]);
          copies.push_back(rows[i]);
        }
      }
      device_.Read(format_, stored, copies);
    });
    return absl::OkStatus();
  };
  stripes_.ForEach(selection, format_.weight_bytes, read).IgnoreError();
}

void StoredTable::Pool(const Selection& selection, std::span<const uint32_t> bags,
                       std::span<const float> scales, std::byte* out) const {
  traffic_.rows_read += std::ssize(selection);
  const std::span<const uint32_t> positions = selection.positions();
  PerRow<uint32_t> sorted_bags(bags.size());
  PerRow<float> sorted_scales(scales.size());
  for (size_t i = 0; i < bags.size(); ++i) sorted_bags[i] = bags[positions[i]];
  for (size_t i = 0; i < scales.size(); ++i) sorted_scales[i] = scales[positions[i]];
  // In turn, because every stripe adds to the same sums.
  for (size_t stripe = 0; stripe < stripes_.size(); ++stripe) {
    const Selection::Slice slice = selection.SliceOf(stripe, stripes_.size());
    if (slice.size() == 0) continue;
    const auto sliced = [&](const auto& items) {
      return items.empty() ? std::span(items) : std::span(items).subspan(slice.begin, slice.size());
    };
    Read(stripes_[stripe], slice.keys, [&](Records records, const InitialValues& initial) {
      device_.Pool(format_, records, initial, sliced(sorted_bags), sliced(sorted_scales), out);
    });
  }
}

void StoredTable::CopyWholeRecords(const RowList& rows, std::byte* out) const {
  const size_t whole_bytes = WholeRecordBytes(spec_);
  std::vector<std::byte*> copies(rows.records.size());
  for (size_t i = 0; i < copies.size(); ++i) copies[i] = out + i * whole_bytes;
  device_.Read(format_, rows.records, copies);
  for (size_t i = 0; i < rows.steps.size(); ++i)
    Store(copies[i] + format_.record_bytes, 0, rows.steps[i]);
}

std::optional<ScanPlace> StoredTable::Scan(ScanPlace from, size_t most, std::vector<int64_t>& ids,
                                           std::byte* out, RowForm form,
                                           std::span<const uint32_t> partitions) const {
  const size_t row_bytes =
      form == RowForm::kFloats ? format_.dim * sizeof(float) : WholeRecordBytes(spec_);
  for (; from.partition < partitioner_.partitions(); from = {from.partition + 1, 0}) {
    const bool wanted = partitions.empty() ||
                        std::binary_search(partitions.begin(), partitions.end(), from.partition);
    if (is_served_[from.partition] == 0 || !wanted) continue;
    if (ids.size() == most) return from;
    const size_t start = ids.size() * row_bytes;
    RowList rows;
    ReaderLock lock(stripes_.Of(from.partition).mutex);
    const std::optional<uint64_t> next =
        index_->List(from.partition, from.cursor, most - ids.size(), rows);
    ids.insert(ids.end(), rows.ids.begin(), rows.ids.end());
    if (form == RowForm::kFloats) {
      std::vector<std::byte*> copies(rows.records.size());
      for (size_t i = 0; i < copies.size(); ++i) copies[i] = out + start + i * row_bytes;
      device_.Gather(format_, rows.records, {init_}, copies);
    } else if (form == RowForm::kWholeRecord) {
      CopyWholeRecords(rows, out + start);
    }
    if (next) return ScanPlace{from.partition, *next};
  }
  return std::nullopt;
}

absl::Status StoredTable::MakeRoom(std::span<const uint32_t> partitions,
                                   std::span<const int64_t> rows, bool tight) {
  tight = tight && salt_ == 0;  // It would change the order of one copy's keys.
  size_t records = 0;
  for (const uint32_t partition : partitions) {
    MutexLock lock(stripes_.Of(partition).mutex);
    EMBANK_ASSIGN_OR_RETURN(const size_t lacking,
                            index_->ExpectKeys(partition, rows[partition], tight));
    records += lacking;
  }
  return index_->ExpectRecords(records);
}

void StoredTable::Compact(std::span<const uint32_t> partitions) {
  for (uint32_t partition : partitions) {
    size_t cursor = 0;
    for (bool more = true; more;) {
      MutexLock lock(stripes_.Of(partition).mutex);
      more = index_->Compact(partition, cursor);
    }
  }
}

}  // namespace embank
