#include "server/writes/row_write.h"

#include <algorithm>
#include <new>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/rows/row_ops.h"
#include "common/threads/parallel.h"
#include "embank/limits.h"
#include "server/kernels/cpu/kernels.h"

namespace embank {

void RowWrite::StripeRows::KeepIf(absl::FunctionRef<bool(size_t)> keep) {
  size_t kept = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!keep(i)) continue;
    ids[kept] = ids[i];
    partitions[kept] = partitions[i];
    positions[kept] = positions[i];
    records[kept++] = records[i];
  }
  ids.resize(kept);
  partitions.resize(kept);
  positions.resize(kept);
  records.resize(kept);
}

RowWrite::RowWrite(RowBatch batch, int64_t step, Admit admit)
    : Change(std::move(batch.table)),
      id_(batch.id),
      selection_(std::move(batch.selection)),
      rows_(std::move(batch.rows)),
      starts_(std::move(batch.starts)),
      scales_(std::move(batch.scales)),
      has_bags_(batch.has_bags),
      step_(step),
      admit_probability_(admit == Admit::kByChance ? table().spec().admit_probability : 1),
      is_bounded_(table().shares().is_bounded()),
      brings_ages_(admit == Admit::kByAge) {}

ChangeFacts RowWrite::FactsOf(ChangeKind kind) const {
  return {
      .kind = kind,
      .id = id_,
      .selection = &selection_,
      .rows = sums(),
      .shares_rows = has_bags_,
      .adds_rows = std::ranges::any_of(new_rows_, [](const auto& rows) { return rows != nullptr; }),
      .step = step_};
}

RowWrite::StripeRows RowWrite::Unseen(const Selection::Slice& slice, const PartitionSet& seen) {
  StripeRows unseen{{slice.keys.ids.begin(), slice.keys.ids.end()},
                    {slice.keys.partitions.begin(), slice.keys.partitions.end()},
                    {slice.positions.begin(), slice.positions.end()},
                    PerRow<std::byte*>(slice.size())};
  const auto is_seen = [&](uint32_t partition) { return seen.Has(partition); };
  if (std::ranges::any_of(slice.keys.partitions, is_seen))
    unseen.KeepIf([&](size_t i) { return !is_seen(unseen.partitions[i]); });
  return unseen;
}

PerRow<const std::byte*> RowWrite::RowsOf(const StripeRows& rows) const {
  PerRow<const std::byte*> result(rows.positions.size());
  std::ranges::transform(rows.positions, result.begin(),
                         [&](uint32_t position) { return rows_[position]; });
  return result;
}

// Whether the row has no record, and is admitted to the table.
bool RowWrite::IsNew(const StripeRows& rows, size_t i) const {
  return rows.records[i] == nullptr &&
         (admit_probability_ == 1 ||
          IsAdmitted(*table().spec().seed, rows.ids[i], step_, admit_probability_));
}

absl::Status RowWrite::CheckShares() const {
  const RowShares shares = table().shares();
  if (brings_ages_ || std::cmp_less_equal(size(), shares.least())) return absl::OkStatus();
  std::vector<size_t> rows(table().partitioner().partitions());
  for (const uint32_t partition : selection_.SliceOf(0, 1).keys.partitions) ++rows[partition];
  return shares.CheckWrite(rows);
}

absl::Status RowWrite::Reserve() {
  EMBANK_RETURN_IF_ERROR(CheckShares());
  RowIndex& row_index = table().index();
  if (!row_index.can_add_rows() && !table().stripes().has_preservers()) return absl::OkStatus();
  const auto reserve = [&](size_t index, const Selection::Slice& slice) -> absl::Status {
    Stripe& stripe = table().stripes()[index];
    MutexLock lock(stripe.mutex);
    EMBANK_RETURN_IF_ERROR(stripe.Preserve(slice.keys));
    if (!row_index.can_add_rows()) return absl::OkStatus();
    StripeRows unseen = Unseen(slice, table().marks().Seen(id_));
    if (row_index.Find(unseen.keys(), unseen.records) == 0) return absl::OkStatus();
    std::vector<uint32_t> partitions;
    for (size_t i = 0; i < unseen.ids.size(); ++i) {
      if (IsNew(unseen, i)) partitions.push_back(unseen.partitions[i]);
    }
    if (is_bounded_ && !stripe.preservers.empty()) {
      absl::Status preserved;
      std::ranges::sort(partitions);
      row_index.Displace({.partitions = partitions, .spared = unseen.ids}, [&](Keys oldest) {
        stripe.mutex.AssumeHeld();
        preserved = stripe.Preserve(oldest);
        return false;
      });
      EMBANK_RETURN_IF_ERROR(preserved);
    }
    EMBANK_ASSIGN_OR_RETURN(new_rows_[index], row_index.Reserve(std::move(partitions)));
    return absl::OkStatus();
  };
  MemoryBudget& budget = table().reservation().budget();
  const bool had_lent = budget.borrowed() > 0;
  absl::Status status =
      table().stripes().ForEach(selection_, table().format().weight_bytes, reserve);
  if (!absl::IsResourceExhausted(status)) return status;
  if (had_lent || budget.borrowed() > 0) return budget.HoldWrite();
  return {status.code(),
          absl::StrCat(status.message(), "; evict or delete rows, or give the shards more memory")};
}

int64_t RowWrite::Apply() {
  const auto apply = [&](size_t index, const Selection::Slice& slice) {
    ApplyToStripe(index, slice);
    return absl::OkStatus();
  };
  table().stripes().ForEach(selection_, table().format().weight_bytes, apply).IgnoreError();
  return 0;
}

// A partition is marked only after its kernel, so running out of memory midway leaves the marks
// true.
void RowWrite::ApplyToStripe(size_t index, const Selection::Slice& slice) {
  Stripe& stripe = table().stripes()[index];
  const PartitionSet touched(table().partitioner().partitions(), slice.keys.partitions);
  const Overdraft overdraft(replay().has_value());
  MutexLock lock(stripe.mutex);
  const PartitionSet seen = BeginWrite(id_);
  StripeRows unseen = Unseen(slice, seen);
  if (unseen.ids.size() < slice.size())
    table().traffic().skipped_retries += (touched & seen).size();
  if (!is_on_backup()) stripe.NoteWritten(unseen.keys());
  // The writer may have been idle.
  const int64_t latest = replay() ? replay()->age : std::max(step_, table().step());
  if (table().index().FindForWrite(unseen.keys(), latest, unseen.records) > 0)
    AddNewRows(index, latest, unseen);
  RunKernel(unseen);
  if (is_bounded_ && brings_ages_) {
    std::ranges::sort(unseen.partitions);
    Displace(stripe, {.partitions = unseen.partitions, .are_stored = true});
  }
  if (!is_on_backup()) table().traffic().rows_written += std::ssize(unseen.ids);
  table().marks().Finish(id_, touched);
}

// Gives a record to each row that lacks one and is admitted, and drops those that are not.
void RowWrite::AddNewRows(size_t index, int64_t step, StripeRows& rows) {
  const size_t most = std::count(rows.records.begin(), rows.records.end(), nullptr);
  std::vector<size_t> places(most);
  std::vector<int64_t> ids(most);
  std::vector<uint32_t> partitions(most);
  std::vector<uint64_t> keys(most);
  size_t count = 0;
  for (size_t i = 0; i < rows.ids.size(); ++i) {
    if (!IsNew(rows, i)) continue;
    places[count] = i;
    ids[count] = rows.ids[i];
    partitions[count] = rows.partitions[i];
    keys[count++] = RowKey(*table().spec().seed, rows.ids[i]);
  }
  ids.resize(count);
  partitions.resize(count);
  keys.resize(count);
  std::vector<std::byte*> added(count);

  // Reserve has set the memory aside, except for rows that have been removed since.
  std::unique_ptr<NewRows>& new_rows = new_rows_[index];
  if (!new_rows) new_rows = table().index().Reserve(partitions).value_or(nullptr);
  if (new_rows && is_bounded_ && !brings_ages_) {
    std::vector<uint32_t> sorted = partitions;
    std::ranges::sort(sorted);
    Displace(table().stripes()[index], {.partitions = sorted, .spared = rows.ids, .step = step});
  }
  if (!new_rows || !new_rows->Add({ids, partitions}, step, added).ok()) throw std::bad_alloc();
  // Nothing may throw between adding a key and initializing its record.
  InitializeNewRecords(keys, added);
  for (size_t i = 0; i < count; ++i) rows.records[places[i]] = added[i];
  if (count < most) rows.KeepIf([&](size_t i) { return rows.records[i] != nullptr; });
}

// Reserve has preserved the rows that go, unless another write has taken those meanwhile.
void RowWrite::Displace(Stripe& stripe, const Arrivals& arrivals) {
  const size_t removed = table().index().Displace(arrivals, [&](Keys oldest) {
    stripe.mutex.AssumeHeld();
    if (is_on_backup()) return true;
    if (!stripe.Preserve(oldest).ok()) throw std::bad_alloc();
    stripe.NoteRemoved(oldest);
    return true;
  });
  if (!is_on_backup()) table().traffic().rows_removed += static_cast<int64_t>(removed);
}

RowUpdate::RowUpdate(RowBatch batch, int64_t step, double lr, std::optional<double> beta1)
    : RowWrite(std::move(batch), step, Admit::kByChance),
      lr_(lr),
      beta1_(beta1),
      rule_(MakeUpdateRule(table().spec().optimizer, lr, step, beta1)) {}

ChangeFacts RowUpdate::Facts() const {
  ChangeFacts facts = FactsOf(ChangeKind::kUpdate);
  facts.lr = lr_;
  facts.beta1 = beta1_;
  return facts;
}

int64_t RowUpdate::Apply() {
  RowWrite::Apply();
  table().RaiseStep(step());
  return 0;
}

void RowUpdate::RunKernel(const StripeRows& rows) {
  const TableSpec& spec = table().spec();
  std::vector<uint64_t> keys(spec.dtype == DType::kBFloat16 ? rows.ids.size() : 0);
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = RoundingKey(*spec.seed, rows.ids[i], step());
  if (sums().starts.empty()) {
    table().device().Update(table().format(), rule_, rows.records, RowsOf(rows), keys);
  } else if (table().device().is_host()) {
    cpu::UpdateBySums(table().format(), rule_, rows.records, sums(), rows.positions, keys);
  } else {
    SumAndSendToDevice(rows, keys);
  }
}

// A block at a time, because bags can stand for far more rows than their requests held. Its memory
// is taken first, so that running out of it cannot leave a partition half written.
void RowUpdate::SumAndSendToDevice(const StripeRows& rows, std::span<const uint64_t> keys) {
  const size_t dim = table().spec().dim;
  const size_t total = rows.positions.size();
  const size_t block = std::min<size_t>(total, kMaxRequestBytes / (dim * sizeof(float)));
  const Buffer buffer = AllocateBuffer(block * dim * sizeof(float));
  std::vector<const std::byte*> gradients(block);
  for (size_t first = 0; first < total; first += block) {
    const size_t count = std::min(block, total - first);
    ParallelFor(count, dim * sizeof(float), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) {
        gradients[i] = sums().Unchanged(rows.positions[first + i]);
        if (gradients[i] != nullptr) continue;
        std::byte* const sum = buffer.get() + i * dim * sizeof(float);
        SumGroups(sums(), {&rows.positions[first + i], 1}, dim, sum);
        gradients[i] = sum;
      }
    });
    table().device().Update(table().format(), rule_, {&rows.records[first], count},
                            {gradients.data(), count},
                            keys.empty() ? keys : keys.subspan(first, count));
  }
}

RowAssignment::RowAssignment(RowBatch batch, int64_t step)
    : RowWrite(std::move(batch), step, Admit::kAll) {}

void RowAssignment::RunKernel(const StripeRows& rows) {
  table().device().Assign(table().format(), rows.records, RowsOf(rows));
}

RecordWrite::RecordWrite(RowBatch batch) : RowWrite(std::move(batch), 0, Admit::kByAge) {}

void RecordWrite::RunKernel(const StripeRows& rows) {
  const PerRow<const std::byte*> records = RowsOf(rows);
  table().index().RestoreSteps(rows.keys(), records);
  table().device().Write(table().format(), rows.records, records);
}

RowInitialization::RowInitialization(RowBatch batch) : RowWrite(std::move(batch), 0, Admit::kAll) {}

void RowInitialization::RunKernel(const StripeRows& rows) {
  std::vector<uint64_t> keys(rows.ids.size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = RowKey(*table().spec().seed, rows.ids[i]);
  table().InitializeRecords(keys, rows.records);
}

}  // namespace embank
