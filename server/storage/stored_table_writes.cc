// The calls of StoredTable that change it.
#include <algorithm>
#include <mutex>
#include <new>
#include <numeric>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/threads/atomic_max.h"
#include "server/storage/stored_table.h"

namespace embank {

WriterMarks& StoredTable::MarksOf(uint64_t writer, size_t stripe) {
  const size_t partitions = std::max<size_t>(partitioner_.partitions() / stripes_.size(), 1);
  return stripes_[stripe].marks.Of(writer, partitions, reservation_);
}

// Its records are null, and so are its rows if `rows` is empty.
StoredTable::Unseen StoredTable::UnseenPart(const PreparedWrite& write, Stretch stretch,
                                            InRows rows) const {
  const Selection& selection = write.selection_;
  const std::span<const int64_t> ids = stretch.Of(selection.ids_);
  const std::span<const uint32_t> partitions = stretch.Of(selection.partitions_);
  Unseen part{{ids.begin(), ids.end()},
              {partitions.begin(), partitions.end()},
              std::vector<const std::byte*>(ids.size()),
              std::vector<std::byte*>(ids.size())};
  for (size_t i = 0; !rows.empty() && i < ids.size(); ++i)
    part.rows[i] = rows[selection.positions_[stretch.begin + i]];
  const WriterMarks* marks = stripes_[stretch.stripe].marks.Find(write.id_.writer);
  if (marks != nullptr && marks->SeenAnywhere(write.id_.sequence)) {
    part.KeepIf([&](size_t i) { return !marks->Seen(part.partitions[i], write.id_.sequence); });
  }
  return part;
}

void StoredTable::Unseen::KeepIf(absl::FunctionRef<bool(size_t)> keep) {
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

void StoredTable::CountSkipped(const PreparedWrite& write, Stretch stretch,
                               const WriterMarks& marks) {
  absl::flat_hash_set<uint32_t> skipped;
  for (const uint32_t partition : stretch.Of(write.selection_.partitions_)) {
    if (marks.Seen(partition, write.id_.sequence)) skipped.insert(partition);
  }
  traffic_.skipped_retries += std::ssize(skipped);
}

bool StoredTable::Admits(const PreparedWrite& write, int64_t id) const {
  return write.admit_probability_ == 1 ||
         IsAdmitted(*spec_.seed, id, write.step_, write.admit_probability_);
}

std::vector<uint32_t> StoredTable::PartitionsOfNewRows(const PreparedWrite& write,
                                                       const Unseen& part) const {
  std::vector<uint32_t> partitions;
  for (size_t i = 0; i < part.ids.size(); ++i) {
    if (part.records[i] == nullptr && Admits(write, part.ids[i]))
      partitions.push_back(part.partitions[i]);
  }
  std::sort(partitions.begin(), partitions.end());
  return partitions;
}

absl::Status StoredTable::Prepare(Selection selection, int64_t step, WriteId id,
                                  PreparedWrite& write) {
  write.selection_ = std::move(selection);
  write.step_ = step;
  write.id_ = id;
  if (!growing_) return absl::OkStatus();
  absl::Status status = ForStripesInParallel(write.selection_, [&](Stretch stretch) {
    std::lock_guard lock(stripes_[stretch.stripe].lock);
    Unseen part = UnseenPart(write, stretch, {});
    Locate({part.ids, part.partitions}, part.records);
    return growing_->Reserve(PartitionsOfNewRows(write, part), write.rooms_[stretch.stripe]);
  });
  if (status.ok()) return status;
  return {status.code(),
          absl::StrCat(status.message(), "; evict or delete rows, or give the shards more memory")};
}

absl::Status StoredTable::PrepareUpdate(Selection selection, int64_t step, WriteId id,
                                        PreparedWrite& write) {
  write.admit_probability_ = spec_.admit_probability;
  return Prepare(std::move(selection), step, id, write);
}

absl::Status StoredTable::PrepareAssign(Selection selection, int64_t step, WriteId id,
                                        PreparedWrite& write) {
  return Prepare(std::move(selection), step, id, write);
}

// Gives each of `part` that is admitted a record, and drops the others.
void StoredTable::AddNewRows(PreparedWrite& write, size_t stripe, int64_t step, Unseen& part) {
  if (std::find(part.records.begin(), part.records.end(), nullptr) == part.records.end()) return;
  // The room is there already, unless some of its rows have been removed in between.
  const std::vector<uint32_t> partitions = PartitionsOfNewRows(write, part);
  if (!growing_->MakeRoom(partitions, write.rooms_[stripe]).ok()) throw std::bad_alloc();
  // Nothing may throw between adding a key and initializing its record.
  std::vector<std::byte*> added(partitions.size());
  std::vector<uint64_t> keys(partitions.size());
  for (size_t i = 0, next = 0; i < part.ids.size(); ++i) {
    if (part.records[i] != nullptr || !Admits(write, part.ids[i])) continue;
    added[next] = part.records[i] =
        growing_->Add(part.partitions[i], part.ids[i], step, write.rooms_[stripe]);
    keys[next++] = RowKey(*spec_.seed, part.ids[i]);
  }
  if (!write.has_whole_records_)
    device_.Initialize(format_, {init_, keys}, InitialState(spec_.optimizer), added);
  part.KeepIf([&](size_t i) { return part.records[i] != nullptr; });
}

// A partition is marked only after its kernel, so running out of memory midway leaves the marks
// true.
void StoredTable::Write(PreparedWrite& write, InRows rows,
                        absl::FunctionRef<void(const Unseen&)> kernel) {
  ForStripesInParallel(write.selection_, [&](Stretch stretch) {
    std::lock_guard lock(stripes_[stretch.stripe].lock);
    WriterMarks& marks = MarksOf(write.id_.writer, stretch.stripe);
    Unseen part = UnseenPart(write, stretch, rows);
    if (part.ids.size() < stretch.count) CountSkipped(write, stretch, marks);
    Stripe& stripe = stripes_[stretch.stripe];
    for (size_t i = 0; stripe.watched && i < part.ids.size(); ++i)
      stripe.Note(part.partitions[i], part.ids[i]);
    if (growing_) {
      const int64_t latest = std::max(write.step_, step());  // The writer may have been idle.
      growing_->Touch({part.ids, part.partitions}, latest, part.records);
      AddNewRows(write, stretch.stripe, latest, part);
    } else {
      Locate({part.ids, part.partitions}, part.records);
    }
    kernel(part);
    traffic_.rows_written += std::ssize(part.ids);
    marks.Mark(stretch.Of(write.selection_.partitions_), write.id_.sequence);
    return absl::OkStatus();
  }).IgnoreError();
}

void StoredTable::Update(PreparedWrite& write, InRows gradients, double lr) {
  const UpdateRule rule = MakeUpdateRule(spec_.optimizer, lr, write.step_);
  Write(write, gradients, [&](const Unseen& part) {
    std::vector<uint64_t> keys(spec_.dtype == DType::kBFloat16 ? part.ids.size() : 0);
    for (size_t i = 0; i < keys.size(); ++i)
      keys[i] = RoundingKey(*spec_.seed, part.ids[i], write.step_);
    device_.Update(format_, rule, part.records, part.rows, keys);
  });
  RaiseTo(step_, write.step_);
}

void StoredTable::Assign(PreparedWrite& write, InRows values) {
  Write(write, values,
        [&](const Unseen& part) { device_.Assign(format_, part.records, part.rows); });
}

void StoredTable::WriteRecords(PreparedWrite& write, InRows records) {
  write.has_whole_records_ = true;
  Write(write, records, [&](const Unseen& part) {
    std::vector<uint32_t> steps(growing_ ? part.ids.size() : 0);
    for (size_t i = 0; i < steps.size(); ++i)
      steps[i] = Load<uint32_t>(part.rows[i] + format_.record_bytes, 0);
    if (growing_) growing_->SetSteps({part.ids, part.partitions}, steps);
    device_.Write(format_, part.records, part.rows);
  });
}

uint64_t StoredTable::LastSequence(uint64_t writer, uint32_t partition) const {
  const Stripe& stripe = stripes_[StripeOf(partition)];
  std::shared_lock lock(stripe.lock);
  const WriterMarks* marks = stripe.marks.Find(writer);
  return marks == nullptr ? 0 : marks->Last(partition);
}

void StoredTable::MarkWritten(std::span<const uint32_t> partitions, WriteId id) {
  for (size_t i = 0; i < partitions.size();) {
    const size_t stripe = StripeOf(partitions[i]);
    const size_t first = i;
    while (i < partitions.size() && StripeOf(partitions[i]) == stripe) ++i;
    std::lock_guard lock(stripes_[stripe].lock);
    MarksOf(id.writer, stripe).Mark(partitions.subspan(first, i - first), id.sequence);
  }
}

int64_t StoredTable::Delete(const Selection& selection, WriteId id) {
  int64_t total = 0;
  for (size_t stripe = 0; stripe < stripes_.size(); ++stripe) {
    const Stretch stretch = StretchOf(selection, stripe);
    if (stretch.count == 0) continue;
    const std::span<const int64_t> ids = stretch.Of(selection.ids_);
    const std::span<const uint32_t> partitions = stretch.Of(selection.partitions_);
    const absl::flat_hash_set<uint32_t> distinct(partitions.begin(), partitions.end());

    std::lock_guard lock(stripes_[stripe].lock);
    WriterMarks& marks = MarksOf(id.writer, stripe);
    for (size_t i = 0; i < ids.size(); ++i) stripes_[stripe].Note(partitions[i], ids[i]);
    for (uint32_t partition : distinct) {
      if (!marks.Seen(partition, id.sequence)) marks.Removed(partition) = 0;
    }
    for (size_t i = 0; i < ids.size(); ++i) {
      if (!marks.Seen(partitions[i], id.sequence) && growing_->Remove(partitions[i], ids[i]))
        ++marks.Removed(partitions[i]);
    }
    marks.Mark(partitions, id.sequence);
    for (uint32_t partition : distinct) total += marks.Removed(partition);
  }
  return total;
}

int64_t StoredTable::Evict(std::span<const uint32_t> partitions, int64_t step, int64_t idle_steps,
                           WriteId id) {
  int64_t total = 0;
  for (uint32_t partition : partitions) {
    Stripe& stripe = stripes_[StripeOf(partition)];
    std::lock_guard lock(stripe.lock);
    WriterMarks& marks = MarksOf(id.writer, StripeOf(partition));
    uint32_t& removed = marks.Removed(partition);
    if (!marks.Seen(partition, id.sequence)) {
      removed = growing_->RemoveIdle(partition, step, idle_steps,
                                     [&](int64_t key) { stripe.Note(partition, key); });
    }
    marks.Mark({&partition, 1}, id.sequence);
    total += removed;
  }
  return total;
}

void StoredTable::Pack(std::span<const uint32_t> partitions) {
  for (uint32_t partition : partitions) {
    size_t cursor = 0;
    for (bool more = true; more;) {
      std::lock_guard lock(stripes_[StripeOf(partition)].lock);
      more = growing_->Pack(partition, cursor);
    }
  }
}

}  // namespace embank
