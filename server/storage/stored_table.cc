#include "server/storage/stored_table.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <numeric>

#include <absl/strings/str_cat.h>

#include "common/atomic_max.h"
#include "common/batch_checks.h"
#include "common/parallel.h"
#include "common/status_macros.h"
#include "server/kernels/cpu/kernels.h"

namespace embank {
namespace {

constexpr int64_t kBytesPerWriter = 80;  // Its entry in a hash map that is about half full.

// The stretch of `items` that goes with a kernel call; an empty list stays empty.
template <typename T>
std::span<const T> Stretch(const std::vector<T>& items, size_t begin, size_t count) {
  return items.empty() ? std::span<const T>() : std::span(items).subspan(begin, count);
}

}  // namespace

StoredTable::StoredTable(const TableSpec& spec, Partitioner partitioner, MemoryBudget& budget)
    : spec_(spec),
      format_(MakeRecordFormat(spec)),
      partitioner_(partitioner),
      partition_bits_(std::countr_zero(partitioner.partitions())),
      reservation_(budget),
      is_here_(partitioner.partitions()) {}

absl::StatusOr<std::unique_ptr<StoredTable>> StoredTable::Allocate(
    const TableSpec& spec, Partitioner partitioner, std::span<const uint32_t> partitions,
    MemoryBudget& budget) {
  std::unique_ptr<StoredTable> table(new StoredTable(spec, partitioner, budget));
  for (uint32_t partition : partitions) table->is_here_[partition] = 1;
  table->stored_rows_ = DenseIndex::CountRows(partitioner, partitions, spec.rows);
  const size_t record_bytes = table->format_.record_bytes;
  int64_t bytes = 0;
  if (__builtin_mul_overflow(table->stored_rows_, record_bytes, &bytes) ||
      !table->reservation_.TryGrow(bytes)) {
    return absl::ResourceExhaustedError("the memory limit is too low");
  }
  EMBANK_ASSIGN_OR_RETURN(table->index_,
                          DenseIndex::Allocate(partitioner, partitions, spec.rows, record_bytes));
  return table;
}

void StoredTable::Initialize(uint32_t partition, int64_t begin, int64_t end) {
  constexpr int64_t kBatch = 256;
  std::array<std::byte*, kBatch> records{};
  std::array<uint64_t, kBatch> keys{};
  const InitRule rule = MakeInitRule(spec_.init);
  for (; begin < end; begin += kBatch) {
    const size_t count = std::min(kBatch, end - begin);
    for (size_t i = 0; i < count; ++i) {
      records[i] = index_.Record(partition, begin + i);
      keys[i] = RowKey(*spec_.seed, partitioner_.Id(partition, begin + i));
    }
    cpu::Initialize(format_, rule, InitialState(spec_.optimizer), {records.data(), count}, keys);
  }
}

absl::StatusOr<StoredTable::Selection> StoredTable::Select(std::span<const int64_t> ids) const {
  EMBANK_RETURN_IF_ERROR(CheckIds(ids, spec_.rows));
  Selection selection;
  std::vector<uint32_t> partition_of(ids.size());
  for (size_t position = 0; position < ids.size(); ++position) {
    const uint32_t partition = partitioner_.Partition(ids[position]);
    if (is_here_[partition] == 0) {
      return absl::FailedPreconditionError(absl::StrCat("ID ", ids[position], " at position ",
                                                        position, " is in partition ", partition,
                                                        ", which another shard holds"));
    }
    partition_of[position] = partition;
    ++selection.starts_[StripeOf(partition) + 1];
  }
  std::partial_sum(selection.starts_.begin(), selection.starts_.end(), selection.starts_.begin());

  selection.ids_.resize(ids.size());
  selection.partitions_.resize(ids.size());
  selection.positions_.resize(ids.size());
  auto next = selection.starts_;
  for (uint32_t position = 0; position < ids.size(); ++position) {
    const uint32_t i = next[StripeOf(partition_of[position])]++;
    selection.ids_[i] = ids[position];
    selection.partitions_[i] = partition_of[position];
    selection.positions_[i] = position;
  }
  return selection;
}

std::byte* StoredTable::Record(const Selection& selection, size_t i) const {
  return index_.Record(selection.partitions_[i], partitioner_.Slot(selection.ids_[i]));
}

// Calls work(stripe) for each stripe that has selected IDs; on several cores, if there are many.
template <typename Work>
void StoredTable::ForStripesInParallel(const Selection& selection, Work work) const {
  const size_t stripe_bytes = selection.ids_.size() * format_.weight_bytes / kStripes;
  ParallelFor(kStripes, stripe_bytes, [&](size_t begin, size_t end) {
    for (size_t stripe = begin; stripe < end; ++stripe) {
      if (selection.CountIn(stripe) > 0) work(stripe);
    }
  });
}

// Calls kernel(records, begin), where `begin` is an index into the selection.
template <typename Kernel>
void StoredTable::ReadStripe(const Selection& selection, size_t stripe, Kernel kernel) const {
  const size_t begin = selection.starts_[stripe];
  std::vector<std::byte*> records(selection.CountIn(stripe));
  std::shared_lock lock(stripes_[stripe].lock);
  for (size_t i = 0; i < records.size(); ++i) records[i] = Record(selection, begin + i);
  kernel(records, begin);
}

void StoredTable::Lookup(const Selection& selection, std::byte* out) const {
  std::vector<std::byte*> rows(selection.positions_.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i] = out + selection.positions_[i] * format_.dim * sizeof(float);
  }
  ForStripesInParallel(selection, [&](size_t stripe) {
    ReadStripe(selection, stripe, [&](cpu::Records records, size_t begin) {
      cpu::Gather(format_, records, Stretch(rows, begin, records.size()));
    });
  });
}

void StoredTable::Pool(const Selection& selection, std::span<const uint32_t> bags,
                       std::span<const float> scales, std::byte* out) const {
  std::vector<std::byte*> sums(selection.positions_.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = out + bags[selection.positions_[i]] * format_.dim * sizeof(float);
  }
  std::vector<float> ordered_scales(scales.size());
  for (size_t i = 0; i < scales.size(); ++i) ordered_scales[i] = scales[selection.positions_[i]];
  // In turn, because every stripe adds to the same sums.
  for (size_t stripe = 0; stripe < kStripes; ++stripe) {
    ReadStripe(selection, stripe, [&](cpu::Records records, size_t begin) {
      cpu::Accumulate(format_, records, Stretch(ordered_scales, begin, records.size()),
                      Stretch(sums, begin, records.size()));
    });
  }
}

// Needs the stripe's lock. Their number is a power of two, and a partition's is at its low bits.
std::span<uint64_t> StoredTable::MarksOf(uint64_t writer, Stripe& stripe) {
  std::vector<uint64_t>& marks = stripe.marks[writer];
  if (marks.empty()) {
    marks.resize(std::max<size_t>(partitioner_.partitions() / kStripes, 1));
    reservation_.ForceGrow(kBytesPerWriter + std::ssize(marks) * int64_t{sizeof(uint64_t)});
  }
  return marks;
}

// Calls kernel(records, rows, ids) for each stripe, on the partitions that have not seen `write`.
// Those are marked only afterwards, so running out of memory midway leaves the marks true.
template <typename Kernel>
void StoredTable::Write(const Selection& selection, std::span<const std::byte* const> rows,
                        WriteId write, Kernel kernel) {
  std::vector<std::byte*> records(rows.size());
  std::vector<const std::byte*> ordered_rows(rows.size());
  std::vector<int64_t> ids(rows.size());
  ForStripesInParallel(selection, [&](size_t stripe) {
    const size_t begin = selection.starts_[stripe];
    const size_t end = selection.starts_[stripe + 1];
    std::lock_guard lock(stripes_[stripe].lock);
    const std::span<uint64_t> marks = MarksOf(write.writer, stripes_[stripe]);
    const auto mark = [&](size_t i) -> uint64_t& {
      return marks[selection.partitions_[i] & (marks.size() - 1)];
    };
    const bool all_new = *std::max_element(marks.begin(), marks.end()) < write.sequence;
    size_t next = begin;
    for (size_t i = begin; i < end; ++i) {
      if (!all_new && mark(i) >= write.sequence) continue;
      records[next] = Record(selection, i);
      ordered_rows[next] = rows[selection.positions_[i]];
      ids[next++] = selection.ids_[i];
    }
    const size_t count = next - begin;
    kernel(Stretch(records, begin, count), Stretch(ordered_rows, begin, count),
           Stretch(ids, begin, count));
    for (size_t i = begin; i < end; ++i) {
      mark(i) = all_new ? write.sequence : std::max(mark(i), write.sequence);
    }
  });
}

void StoredTable::Update(const Selection& selection, std::span<const std::byte* const> gradients,
                         int64_t step, double lr, WriteId write) {
  const UpdateRule rule = MakeUpdateRule(spec_.optimizer, lr, step);
  Write(selection, gradients, write,
        [&](cpu::Records records, cpu::InRows rows, std::span<const int64_t> ids) {
          std::vector<uint64_t> keys(spec_.dtype == DType::kBFloat16 ? ids.size() : 0);
          for (size_t i = 0; i < keys.size(); ++i) keys[i] = RoundingKey(*spec_.seed, ids[i], step);
          cpu::Update(format_, rule, records, rows, keys);
        });
  RaiseTo(step_, step);
}

void StoredTable::Assign(const Selection& selection, std::span<const std::byte* const> values,
                         WriteId write) {
  Write(selection, values, write,
        [&](cpu::Records records, cpu::InRows rows, std::span<const int64_t> /*ids*/) {
          cpu::Assign(format_, records, rows);
        });
}

}  // namespace embank
