// The calls of StoredTable that take a partition out, or bring one in.
#include <mutex>
#include <shared_mutex>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/rows/dedup.h"
#include "common/threads/atomic_max.h"
#include "server/storage/stored_table.h"

namespace embank {

void StoredTable::SetCounted(uint32_t partition, bool counted) {
  if (growing_) {
    std::lock_guard lock(stripes_[StripeOf(partition)].lock);
    growing_->SetCounted(partition, counted);
  } else {
    dense_rows_ += (counted ? 1 : -1) * partitioner_.RowsIn(partition, spec_.rows);
  }
}

void StoredTable::Watch(uint32_t partition, bool watch) {
  absl::flat_hash_set<int64_t> forgotten;
  Stripe& stripe = stripes_[StripeOf(partition)];
  std::lock_guard lock(stripe.lock);
  stripe.watched = watch ? std::optional(partition) : std::nullopt;
  stripe.written.swap(forgotten);
}

size_t StoredTable::CountWritten(uint32_t partition) const {
  const Stripe& stripe = stripes_[StripeOf(partition)];
  std::shared_lock lock(stripe.lock);
  return stripe.written.size();
}

std::vector<int64_t> StoredTable::TakeWritten(uint32_t partition) {
  absl::flat_hash_set<int64_t> written;
  {
    Stripe& stripe = stripes_[StripeOf(partition)];
    std::lock_guard lock(stripe.lock);
    stripe.written.swap(written);
  }
  return {written.begin(), written.end()};
}

Parcel StoredTable::OpeningParcel(uint32_t partition) const {
  Parcel parcel{.opens = true};
  if (!growing_) return parcel;
  std::shared_lock lock(stripes_[StripeOf(partition)].lock);
  parcel.expected_rows = static_cast<int64_t>(growing_->SizeOf(partition));
  parcel.salt = growing_->SaltOf(partition);
  return parcel;
}

void StoredTable::Fill(Parcel& parcel, Records records, std::span<const uint32_t> steps) const {
  parcel.record_bytes = WholeRecordBytes(spec_);
  const Buffer buffer = AllocateBuffer(records.size() * parcel.record_bytes);
  CopyOut(records, steps, buffer.get());
  parcel.records.resize(records.size());
  for (size_t i = 0; i < records.size(); ++i)
    parcel.records[i] = buffer.get() + i * parcel.record_bytes;
  parcel.owner = buffer;
}

Parcel StoredTable::NextParcel(uint32_t partition, std::optional<uint64_t>& cursor,
                               size_t most) const {
  Parcel parcel;
  std::vector<std::byte*> records;
  std::vector<uint32_t> steps;
  std::shared_lock lock(stripes_[StripeOf(partition)].lock);
  cursor = List(partition, *cursor, most, parcel.ids, records, steps);
  Fill(parcel, records, steps);
  return parcel;
}

Parcel StoredTable::ParcelOf(uint32_t partition, std::span<const int64_t> ids) const {
  Parcel parcel;
  const std::vector<uint32_t> partitions(ids.size(), partition);
  std::vector<std::byte*> records(ids.size());
  std::shared_lock lock(stripes_[StripeOf(partition)].lock);
  Locate({ids, partitions}, records);
  for (size_t i = 0; i < ids.size(); ++i)
    (records[i] != nullptr ? parcel.ids : parcel.removed_ids).push_back(ids[i]);
  std::erase(records, nullptr);
  Fill(parcel, records,
       growing_ ? growing_->Steps({parcel.ids, partitions}) : std::vector<uint32_t>());
  return parcel;
}

std::vector<Mark> StoredTable::MarksIn(uint32_t partition) const {
  const Stripe& stripe = stripes_[StripeOf(partition)];
  std::shared_lock lock(stripe.lock);
  return stripe.marks.In(partition);
}

absl::Status StoredTable::CheckParcel(uint32_t partition, const Parcel& parcel) const {
  EMBANK_RETURN_IF_ERROR(CheckIds(parcel.ids, spec_.rows));
  const auto belongs = [&](int64_t id) { return partitioner_.Partition(id) == partition; };
  const bool fits =
      std::all_of(parcel.ids.begin(), parcel.ids.end(), belongs) &&
      (parcel.ids.empty() || std::cmp_equal(parcel.record_bytes, WholeRecordBytes(spec_))) &&
      std::cmp_less_equal(static_cast<uint64_t>(parcel.expected_rows), UINT32_MAX) &&
      (growing_ ? Dedup(parcel.ids).ids.size() == parcel.ids.size()
                : parcel.opens || dense_.Has(partition));
  return fits ? absl::OkStatus() : absl::InvalidArgumentError("a parcel does not fit its table");
}

absl::Status StoredTable::Unpack(uint32_t partition, const Parcel& parcel) {
  EMBANK_RETURN_IF_ERROR(CheckParcel(partition, parcel));
  EMBANK_RETURN_IF_ERROR(growing_ ? UnpackGrowing(partition, parcel)
                                  : UnpackDense(partition, parcel));
  RaiseTo(step_, parcel.step);
  if (parcel.marks.empty()) return absl::OkStatus();
  std::lock_guard lock(stripes_[StripeOf(partition)].lock);
  for (const Mark& mark : parcel.marks) {
    WriterMarks& marks = MarksOf(mark.writer, StripeOf(partition));
    marks.Mark({&partition, 1}, mark.sequence);
    if (growing_) marks.Removed(partition) = mark.removed;
  }
  return absl::OkStatus();
}

// No other thread uses the partition's records, so this takes no lock.
absl::Status StoredTable::UnpackDense(uint32_t partition, const Parcel& parcel) {
  const auto refuse = [&](const char* holder, int64_t free) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a partition needs ", FormatBytes(static_cast<double>(DenseBytes(partition))),
                     ", but ", holder, " has ", FormatBytes(static_cast<double>(free)), " free"));
  };
  if (!dense_.Has(partition)) {
    if (!reservation_.TryGrow(DenseBytes(partition)))
      return refuse("the shard", memory_.budget.free());
    const absl::Status added = dense_.Add({&partition, 1});
    if (!added.ok()) reservation_.Shrink(DenseBytes(partition));
    EMBANK_RETURN_IF_ERROR(added);
  }
  // Small parcels are within the spare bytes, and asking takes longer than copying them.
  constexpr size_t kSmallBytes = size_t{256} << 10;
  if (device_.is_host() && parcel.ids.size() * parcel.record_bytes > kSmallBytes) {
    if (const int64_t left = memory_.available_on_host(); left < TableMemory::kSpareBytes)
      return refuse("the shard's machine or cgroup", left);
  }
  std::vector<std::byte*> records(parcel.ids.size());
  Locate({parcel.ids, std::vector<uint32_t>(records.size(), partition)}, records);
  device_.Write(format_, records, parcel.records);
  return absl::OkStatus();
}

absl::Status StoredTable::UnpackGrowing(uint32_t partition, const Parcel& parcel) {
  const std::vector<uint32_t> partitions(parcel.ids.size(), partition);
  const Keys keys{parcel.ids, partitions};
  std::vector<std::byte*> records(parcel.ids.size());
  std::vector<uint32_t> steps(parcel.ids.size());
  for (size_t i = 0; i < steps.size(); ++i)
    steps[i] = Load<uint32_t>(parcel.records[i] + format_.record_bytes, 0);

  std::lock_guard lock(stripes_[StripeOf(partition)].lock);
  if (parcel.opens) {
    growing_->SetCounted(partition, false);
    EMBANK_RETURN_IF_ERROR(growing_->Open(partition, parcel.salt, parcel.expected_rows));
  }
  for (int64_t id : parcel.removed_ids) growing_->Remove(partition, id);
  growing_->Find(keys, records);
  GrowingIndex::Room room;
  const size_t added = std::count(records.begin(), records.end(), nullptr);
  EMBANK_RETURN_IF_ERROR(growing_->MakeRoom(std::span(partitions).first(added), room));
  for (size_t i = 0; i < records.size(); ++i) {
    if (records[i] == nullptr) records[i] = growing_->Add(partition, parcel.ids[i], steps[i], room);
  }
  if (added < records.size()) growing_->SetSteps(keys, steps);
  device_.Write(format_, records, parcel.records);
  return absl::OkStatus();
}

void StoredTable::Discard(uint32_t partition) {
  Stripe& stripe = stripes_[StripeOf(partition)];
  std::unique_lock lock(stripe.lock);
  if (growing_) {
    const KeyMap detached = growing_->Detach(partition);
    lock.unlock();
    growing_->Free(detached);
  } else if (dense_.Has(partition)) {
    if (device_.is_host()) lock.unlock();  // No other record moves.
    dense_.Remove(partition);
    reservation_.Shrink(DenseBytes(partition));
  }
}

}  // namespace embank
