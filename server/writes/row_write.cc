#include "server/writes/row_write.h"

#include <algorithm>
#include <new>
#include <utility>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"

namespace embank {

void RowWrite::StripeRows::KeepIf(absl::FunctionRef<bool(size_t)> keep) {
  size_t kept = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!keep(i)) continue;
    ids[kept] = ids[i];
    partitions[kept] = partitions[i];
    rows[kept] = rows[i];
    records[kept++] = records[i];
  }
  ids.resize(kept);
  partitions.resize(kept);
  rows.resize(kept);
  records.resize(kept);
}

RowWrite::RowWrite(RowBatch batch, int64_t step, Admit admit)
    : Change(std::move(batch.table)),
      id_(batch.id),
      selection_(std::move(batch.selection)),
      rows_(std::move(batch.rows)),
      owned_(std::move(batch.owned)),
      step_(step),
      admit_probability_(admit == Admit::kAll ? 1 : table().spec().admit_probability) {}

RowWrite::StripeRows RowWrite::Unseen(const Stripe& stripe, const Selection::Slice& slice,
                                      InRows rows) const {
  StripeRows unseen{{slice.keys.ids.begin(), slice.keys.ids.end()},
                    {slice.keys.partitions.begin(), slice.keys.partitions.end()},
                    PerRow<const std::byte*>(slice.size()),
                    PerRow<std::byte*>(slice.size())};
  for (size_t i = 0; !rows.empty() && i < slice.size(); ++i)
    unseen.rows[i] = rows[slice.positions[i]];
  const WriterMarks* marks = stripe.marks.Find(id_.writer);
  if (marks != nullptr && marks->SeenAnywhere(id_.sequence))
    unseen.KeepIf([&](size_t i) { return !marks->Seen(unseen.partitions[i], id_.sequence); });
  return unseen;
}

// Whether the row has no record, and is admitted to the table.
bool RowWrite::IsNew(const StripeRows& rows, size_t i) const {
  return rows.records[i] == nullptr &&
         (admit_probability_ == 1 ||
          IsAdmitted(*table().spec().seed, rows.ids[i], step_, admit_probability_));
}

absl::Status RowWrite::Reserve() {
  RowIndex& row_index = table().index();
  if (!row_index.can_add_rows()) return absl::OkStatus();
  const auto reserve = [&](size_t index, const Selection::Slice& slice) -> absl::Status {
    Stripe& stripe = table().stripes()[index];
    MutexLock lock(stripe.mutex);
    StripeRows unseen = Unseen(stripe, slice, {});
    if (row_index.Find(unseen.keys(), unseen.records) == 0) return absl::OkStatus();
    std::vector<uint32_t> partitions;
    for (size_t i = 0; i < unseen.ids.size(); ++i) {
      if (IsNew(unseen, i)) partitions.push_back(unseen.partitions[i]);
    }
    EMBANK_ASSIGN_OR_RETURN(new_rows_[index], row_index.Reserve(std::move(partitions)));
    return absl::OkStatus();
  };
  absl::Status status =
      table().stripes().ForEach(selection_, table().format().weight_bytes, reserve);
  if (status.ok()) return status;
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
  MutexLock lock(stripe.mutex);
  WriterMarks& marks = table().stripes().MarksOf(id_.writer, stripe);
  StripeRows unseen = Unseen(stripe, slice, rows_);
  if (unseen.ids.size() < slice.size()) CountSkipped(slice, marks);
  stripe.written.Note(unseen.keys());
  const int64_t latest = std::max(step_, table().step());  // The writer may have been idle.
  if (table().index().FindForWrite(unseen.keys(), latest, unseen.records) > 0)
    AddNewRows(index, latest, unseen);
  RunKernel(unseen);
  table().traffic().rows_written += std::ssize(unseen.ids);
  marks.Mark(slice.keys.partitions, id_.sequence);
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
  if (!new_rows || !new_rows->Add({ids, partitions}, step, added).ok()) throw std::bad_alloc();
  // Nothing may throw between adding a key and initializing its record.
  InitializeNewRecords(keys, added);
  for (size_t i = 0; i < count; ++i) rows.records[places[i]] = added[i];
  if (count < most) rows.KeepIf([&](size_t i) { return rows.records[i] != nullptr; });
}

void RowWrite::CountSkipped(const Selection::Slice& slice, const WriterMarks& marks) const {
  absl::flat_hash_set<uint32_t> skipped;
  for (const uint32_t partition : slice.keys.partitions) {
    if (marks.Seen(partition, id_.sequence)) skipped.insert(partition);
  }
  table().traffic().skipped_retries += std::ssize(skipped);
}

RowUpdate::RowUpdate(RowBatch batch, int64_t step, double lr)
    : RowWrite(std::move(batch), step, Admit::kByChance),
      rule_(MakeUpdateRule(table().spec().optimizer, lr, step)) {}

int64_t RowUpdate::Apply() {
  RowWrite::Apply();
  table().RaiseStep(step());
  return 0;
}

void RowUpdate::RunKernel(const StripeRows& rows) {
  const TableSpec& spec = table().spec();
  std::vector<uint64_t> keys(spec.dtype == DType::kBFloat16 ? rows.ids.size() : 0);
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = RoundingKey(*spec.seed, rows.ids[i], step());
  table().device().Update(table().format(), rule_, rows.records, rows.rows, keys);
}

RowAssignment::RowAssignment(RowBatch batch, int64_t step)
    : RowWrite(std::move(batch), step, Admit::kAll) {}

void RowAssignment::RunKernel(const StripeRows& rows) {
  table().device().Assign(table().format(), rows.records, rows.rows);
}

RecordWrite::RecordWrite(RowBatch batch) : RowWrite(std::move(batch), 0, Admit::kAll) {}

void RecordWrite::RunKernel(const StripeRows& rows) {
  table().index().RestoreSteps(rows.keys(), rows.rows);
  table().device().Write(table().format(), rows.records, rows.rows);
}

}  // namespace embank
