// Setting a table up, and reading it. The other stored_table_*.cc have the rest.
#include "server/storage/stored_table.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <numeric>
#include <shared_mutex>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/threads/parallel.h"

namespace embank {

StoredTable::StoredTable(const TableSpec& spec, Partitioner partitioner, const TableMemory& memory)
    : spec_(spec),
      format_(MakeRecordFormat(spec)),
      init_(MakeInitRule(spec.init)),
      partitioner_(partitioner),
      partition_bits_(std::countr_zero(partitioner.partitions())),
      memory_(memory),
      device_(memory.device),
      reservation_(memory.budget),
      dense_(partitioner, spec.rows, format_, device_),
      is_here_(partitioner.partitions()),
      stripes_(device_.is_host() ? kStripes : 1) {}

absl::StatusOr<std::unique_ptr<StoredTable>> StoredTable::Allocate(
    const TableSpec& spec, Partitioner partitioner, std::span<const uint32_t> partitions,
    const TableMemory& memory) {
  std::unique_ptr<StoredTable> table(new StoredTable(spec, partitioner, memory));
  for (uint32_t partition : partitions) table->is_here_[partition] = 1;
  if (spec.grow) {
    table->growing_ = std::make_unique<GrowingIndex>(partitioner.partitions(), table->format_,
                                                     memory, table->reservation_);
    return table;
  }
  table->dense_rows_ = partitioner.RowsIn(partitions, spec.rows);
  const size_t record_bytes = table->format_.record_bytes;
  int64_t bytes = 0;
  if (__builtin_mul_overflow(table->dense_rows_.load(), record_bytes, &bytes) ||
      !table->reservation_.TryGrow(bytes)) {
    return absl::ResourceExhaustedError("the memory limit is too low");
  }
  EMBANK_RETURN_IF_ERROR(table->dense_.Add(partitions));
  return table;
}

void StoredTable::Initialize(uint32_t partition, int64_t begin, int64_t end) {
  constexpr int64_t kBatch = 8192;
  std::array<std::byte*, kBatch> records{};
  std::array<uint64_t, kBatch> keys{};
  for (; begin < end; begin += kBatch) {
    const size_t count = std::min(kBatch, end - begin);
    for (size_t i = 0; i < count; ++i) {
      records[i] = dense_.Record(partition, begin + i);
      keys[i] = RowKey(*spec_.seed, partitioner_.Id(partition, begin + i));
    }
    device_.Initialize(format_, {init_, {keys.data(), count}}, InitialState(spec_.optimizer),
                       {records.data(), count});
  }
}

absl::Status StoredTable::CheckServes(std::span<const uint32_t> partitions) const {
  for (uint32_t partition : partitions) {
    if (partition >= is_here_.size())
      return absl::InvalidArgumentError(absl::StrCat("there is no partition ", partition));
    if (is_here_[partition] == 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("partition ", partition, " is moving, or another shard holds it"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<StoredTable::Selection> StoredTable::Select(std::span<const int64_t> ids) const {
  EMBANK_RETURN_IF_ERROR(CheckIds(ids, spec_.rows));
  const auto eighth = [&](uint32_t partition) { return partition * kStripes >> partition_bits_; };
  Selection selection;
  std::vector<uint32_t> partition_of(ids.size());
  for (size_t position = 0; position < ids.size(); ++position) {
    const uint32_t partition = partitioner_.Partition(ids[position]);
    if (is_here_[partition] == 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("ID ", ids[position], " at position ", position, " is in partition ",
                       partition, ", which another shard holds or which is moving"));
    }
    partition_of[position] = partition;
    ++selection.starts_[eighth(partition) + 1];
  }
  std::partial_sum(selection.starts_.begin(), selection.starts_.end(), selection.starts_.begin());

  selection.ids_.resize(ids.size());
  selection.partitions_.resize(ids.size());
  selection.positions_.resize(ids.size());
  auto next = selection.starts_;
  for (uint32_t position = 0; position < ids.size(); ++position) {
    const uint32_t i = next[eighth(partition_of[position])]++;
    selection.ids_[i] = ids[position];
    selection.partitions_[i] = partition_of[position];
    selection.positions_[i] = position;
  }
  return selection;
}

StoredTable::Stretch StoredTable::StretchOf(const Selection& selection, size_t stripe) const {
  const size_t width = kStripes / stripes_.size();
  const size_t begin = selection.starts_[stripe * width];
  return {stripe, begin, selection.starts_[(stripe + 1) * width] - begin};
}

absl::Status StoredTable::ForStripesInParallel(
    const Selection& selection, absl::FunctionRef<absl::Status(Stretch)> work) const {
  return ParallelTry(stripes_.size(), selection.ids_.size() * format_.weight_bytes,
                     [&](size_t stripe) {
                       const Stretch stretch = StretchOf(selection, stripe);
                       return stretch.count == 0 ? absl::OkStatus() : work(stretch);
                     });
}

void StoredTable::Locate(Keys keys, std::span<std::byte*> records) const {
  if (growing_) return growing_->Find(keys, records);
  for (size_t i = 0; i < records.size(); ++i) {
    records[i] = dense_.Record(keys.partitions[i], partitioner_.Slot(keys.ids[i]));
  }
}

void StoredTable::Read(const Selection& selection, Stretch stretch,
                       absl::FunctionRef<void(Records, const FirstValues&)> kernel) const {
  const std::span<const int64_t> ids = stretch.Of(selection.ids_);
  std::vector<std::byte*> records(stretch.count);
  std::vector<uint64_t> keys;
  std::shared_lock lock(stripes_[stretch.stripe].lock);
  Locate({ids, stretch.Of(selection.partitions_)}, records);
  for (size_t i = 0; growing_ && i < records.size(); ++i) {
    if (records[i] != nullptr) continue;
    keys.resize(records.size());
    keys[i] = RowKey(*spec_.seed, ids[i]);
  }
  kernel(records, {init_, keys});
}

void StoredTable::Lookup(const Selection& selection, std::byte* out,
                         std::span<const uint32_t> places) const {
  traffic_.rows_read += std::ssize(selection.ids_);
  ForStripesInParallel(selection, [&](Stretch stretch) {
    std::vector<std::byte*> rows(stretch.count);
    for (size_t i = 0; i < rows.size(); ++i) {
      const size_t position = selection.positions_[stretch.begin + i];
      rows[i] = out + (places.empty() ? position * format_.dim : places[position]) * sizeof(float);
    }
    Read(selection, stretch, [&](Records records, const FirstValues& first) {
      device_.Gather(format_, records, first, rows);
    });
    return absl::OkStatus();
  }).IgnoreError();
}

void StoredTable::ReadRecords(const Selection& selection, std::byte* out) const {
  ForStripesInParallel(selection, [&](Stretch stretch) {
    std::vector<std::byte*> rows(stretch.count);
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = out + selection.positions_[stretch.begin + i] * format_.record_bytes;
    Read(selection, stretch, [&](Records records, const FirstValues& /*first*/) {
      device_.Read(format_, records, rows);
    });
    return absl::OkStatus();
  }).IgnoreError();
}

void StoredTable::Pool(const Selection& selection, std::span<const uint32_t> bags,
                       std::span<const float> scales, std::byte* out) const {
  traffic_.rows_read += std::ssize(selection.ids_);
  std::vector<uint32_t> ordered_bags(bags.size());
  std::vector<float> ordered_scales(scales.size());
  for (size_t i = 0; i < bags.size(); ++i) ordered_bags[i] = bags[selection.positions_[i]];
  for (size_t i = 0; i < scales.size(); ++i) ordered_scales[i] = scales[selection.positions_[i]];
  // In turn, because every stripe adds to the same sums.
  for (size_t stripe = 0; stripe < stripes_.size(); ++stripe) {
    const Stretch stretch = StretchOf(selection, stripe);
    Read(selection, stretch, [&](Records records, const FirstValues& first) {
      device_.Pool(format_, records, first, stretch.Of(ordered_bags), stretch.Of(ordered_scales),
                   out);
    });
  }
}

std::optional<uint64_t> StoredTable::List(uint32_t partition, uint64_t cursor, size_t most,
                                          std::vector<int64_t>& ids,
                                          std::vector<std::byte*>& records,
                                          std::vector<uint32_t>& steps) const {
  if (growing_) return growing_->Scan(partition, cursor, most, ids, records, steps);
  const uint64_t end = partitioner_.RowsIn(partition, spec_.rows);
  for (; cursor < end && records.size() < most; ++cursor) {
    ids.push_back(partitioner_.Id(partition, cursor));
    records.push_back(dense_.Record(partition, cursor));
  }
  return cursor < end ? std::optional(cursor) : std::nullopt;
}

void StoredTable::CopyOut(Records records, std::span<const uint32_t> steps, std::byte* out) const {
  const size_t whole_bytes = WholeRecordBytes(spec_);
  std::vector<std::byte*> rows(records.size());
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = out + i * whole_bytes;
  device_.Read(format_, records, rows);
  for (size_t i = 0; i < steps.size(); ++i) Store(rows[i] + format_.record_bytes, 0, steps[i]);
}

std::optional<ScanPlace> StoredTable::Scan(ScanPlace from, size_t most, std::vector<int64_t>& ids,
                                           std::byte* out, RowForm form,
                                           std::span<const uint32_t> partitions) const {
  const size_t row_bytes =
      form == RowForm::kFloats ? format_.dim * sizeof(float) : WholeRecordBytes(spec_);
  for (; from.partition < partitioner_.partitions(); from = {from.partition + 1, 0}) {
    const bool wanted = partitions.empty() ||
                        std::binary_search(partitions.begin(), partitions.end(), from.partition);
    if (is_here_[from.partition] == 0 || !wanted) continue;
    if (ids.size() == most) return from;
    std::byte* const start = out + ids.size() * row_bytes;
    std::vector<std::byte*> records;
    std::vector<uint32_t> steps;
    std::shared_lock lock(stripes_[StripeOf(from.partition)].lock);
    const std::optional<uint64_t> next =
        List(from.partition, from.cursor, most - ids.size(), ids, records, steps);
    if (form == RowForm::kFloats) {
      std::vector<std::byte*> rows(records.size());
      for (size_t i = 0; i < rows.size(); ++i) rows[i] = start + i * row_bytes;
      device_.Gather(format_, records, {init_}, rows);
    } else {
      CopyOut(records, steps, start);
    }
    if (next) return ScanPlace{from.partition, *next};
  }
  return std::nullopt;
}

}  // namespace embank
