#include "server/storage/growing_index.h"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/rows/dedup.h"
#include "common/rows/merged_rows.h"

namespace embank {

// Records from the pool, and places in the maps, for keys that are yet to be added.
class GrowingIndex::SpareRecords final : public NewRows {
 public:
  explicit SpareRecords(GrowingIndex& index) : index_(index) {}
  ~SpareRecords() override {
    GiveUpPlaces();
    index_.pool_.Give(numbers_);
  }
  SpareRecords(const SpareRecords&) = delete;
  SpareRecords& operator=(const SpareRecords&) = delete;

  // Makes sure that a key can be inserted in each of `partitions`, which are sorted, for as long as
  // the caller holds their lock.
  absl::Status Provide(std::span<const uint32_t> partitions) {
    GiveUpPlaces();
    if (numbers_.size() < partitions.size())
      EMBANK_RETURN_IF_ERROR(index_.pool_.Take(partitions.size() - numbers_.size(), numbers_));
    absl::Status status;
    ForEachRun(partitions, [&](uint32_t partition, size_t count) {
      KeyMap& map = index_.maps_[partition];
      const size_t keys = index_.PlacesTaken(partition) + count;
      if (status.ok() && !map.Holds(keys)) status = index_.Resize(map, keys);
    });
    return status;
  }

  // The same, but other writers cannot take the places in the maps before the next Provide.
  absl::Status Reserve(std::vector<uint32_t> partitions) {
    EMBANK_RETURN_IF_ERROR(Provide(partitions));
    ForEachRun(partitions,
               [&](uint32_t partition, size_t count) { index_.promised_[partition] += count; });
    places_ = std::move(partitions);
    return absl::OkStatus();
  }

  // Adds a key that has been provided for, and returns its uninitialized record.
  std::byte* Insert(uint32_t partition, int64_t id, int64_t step) {
    const uint32_t number = numbers_.back();
    numbers_.pop_back();
    const KeyMap::Entry entry{id, number, static_cast<uint32_t>(step)};
    index_.maps_[partition].Insert(entry);
    if (index_.bound_) index_.bound_->Enter(partition, entry);
    index_.Count(partition, 1);
    return index_.pool_.Address(number);
  }

  absl::Status Add(Keys keys, int64_t step, std::span<std::byte*> records) override {
    std::vector<uint32_t> sorted(keys.partitions.begin(), keys.partitions.end());
    std::sort(sorted.begin(), sorted.end());
    EMBANK_RETURN_IF_ERROR(Provide(sorted));
    for (size_t i = 0; i < records.size(); ++i)
      records[i] = Insert(keys.partitions[i], keys.ids[i], step);
    return absl::OkStatus();
  }

  // The records' numbers in the pool. Whichever are here at the end go back to it.
  std::vector<uint32_t>& numbers() { return numbers_; }

 private:
  void GiveUpPlaces() {
    ForEachRun(places_,
               [&](uint32_t partition, size_t count) { index_.promised_[partition] -= count; });
    places_.clear();
  }

  GrowingIndex& index_;
  std::vector<uint32_t> numbers_;
  std::vector<uint32_t> places_;  // The partition of each.
};

GrowingIndex::GrowingIndex(uint32_t partitions, uint64_t salt, RowShares shares,
                           const RecordFormat& format, const TableMemory& memory,
                           Reservation& reservation)
    : format_(format),
      memory_(memory),
      reservation_(reservation),
      pool_(format.record_bytes, memory, reservation),
      promised_(partitions),
      counted_(partitions, 1) {
  maps_.reserve(partitions);
  for (uint32_t partition = 0; partition < partitions; ++partition)
    maps_.emplace_back(SaltOf(partition, salt));
  if (shares.is_bounded()) bound_.emplace(shares, maps_, reservation);
}

// Calls visit(i, entry or null) for each key. Each search is a cache miss, so several are under
// way.
template <typename Visit>
void GrowingIndex::Probe(Keys keys, Visit visit) const {
  constexpr size_t kAhead = 16;
  std::array<KeyMap::Entry*, kAhead> homes{};
  for (size_t i = 0; i < keys.ids.size() + kAhead; ++i) {
    KeyMap::Entry*& home = homes[i % kAhead];
    if (i >= kAhead) {
      const size_t due = i - kAhead;
      visit(due, maps_[keys.partitions[due]].Find(keys.ids[due], home));
    }
    if (i >= keys.ids.size()) continue;
    const KeyMap& map = maps_[keys.partitions[i]];
    home = map.Home(map.Hash(keys.ids[i]));
    if (home == nullptr) continue;
    __builtin_prefetch(home);
    __builtin_prefetch(home + 2);
  }
}

size_t GrowingIndex::Find(Keys keys, std::span<std::byte*> records) const {
  size_t missing = 0;
  Probe(keys, [&](size_t i, const KeyMap::Entry* entry) {
    records[i] = entry == nullptr ? nullptr : pool_.Address(entry->record);
    missing += entry == nullptr ? 1 : 0;
  });
  return missing;
}

size_t GrowingIndex::FindForWrite(Keys keys, int64_t step, std::span<std::byte*> records) {
  size_t missing = 0;
  Probe(keys, [&](size_t i, KeyMap::Entry* entry) {
    records[i] = entry == nullptr ? nullptr : pool_.Address(entry->record);
    missing += entry == nullptr ? 1 : 0;
    if (entry != nullptr && entry->AgeAt(step) > 0)
      SetStep(keys.partitions[i], *entry, static_cast<uint32_t>(step));
  });
  return missing;
}

void GrowingIndex::SetStep(uint32_t partition, KeyMap::Entry& entry, uint32_t step) {
  if (bound_) bound_->Leave(partition, entry);
  entry.step = step;
  if (bound_) bound_->Enter(partition, entry);
}

uint32_t GrowingIndex::StepOf(const std::byte* whole_record) const {
  return Load<uint32_t>(whole_record + format_.record_bytes, 0);
}

void GrowingIndex::RestoreSteps(Keys keys, InRows whole_records) {
  Probe(keys, [&](size_t i, KeyMap::Entry* entry) {
    if (entry != nullptr) SetStep(keys.partitions[i], *entry, StepOf(whole_records[i]));
  });
}

std::vector<uint32_t> GrowingIndex::Steps(Keys keys) const {
  std::vector<uint32_t> steps(keys.ids.size());
  Probe(keys, [&](size_t i, const KeyMap::Entry* entry) { steps[i] = entry->step; });
  return steps;
}

void GrowingIndex::SetCounted(uint32_t partition, bool counted) {
  const auto rows = static_cast<int64_t>(maps_[partition].size());
  Count(partition, -rows);
  counted_[partition] = counted ? 1 : 0;
  Count(partition, rows);
}

// The new owner hashes with the same salt, which keeps the cursors of scans good.
Parcel GrowingIndex::OpeningParcel(uint32_t partition) const {
  const KeyMap& map = maps_[partition];
  return {.opens = true, .expected_rows = static_cast<int64_t>(map.size()), .salt = map.salt()};
}

bool GrowingIndex::Accepts(uint32_t /*partition*/, const Parcel& parcel) const {
  return Dedup(parcel.ids).ids.size() == parcel.ids.size();
}

absl::Status GrowingIndex::Import(uint32_t partition, const Parcel& parcel,
                                  FairSharedMutex& mutex) {
  const std::vector<uint32_t> partitions(parcel.ids.size(), partition);
  const Keys keys{parcel.ids, partitions};
  std::vector<std::byte*> records(parcel.ids.size());
  std::vector<uint32_t> steps(parcel.ids.size());
  for (size_t i = 0; i < steps.size(); ++i) steps[i] = StepOf(parcel.records[i]);

  MutexLock lock(mutex);
  if (parcel.opens) {
    SetCounted(partition, false);
    Free(Replace(partition, parcel.salt));
    EMBANK_RETURN_IF_ERROR(Resize(maps_[partition], parcel.expected_rows));
  }
  if (bound_ && parcel.removed_rows > 0) bound_->SetRemoved(partition, parcel.removed_rows);
  for (const int64_t id : parcel.removed_ids) {
    if (const uint32_t number = RemoveKey(partition, id); number != 0) pool_.Give({&number, 1});
  }
  const size_t missing = Find(keys, records);
  SpareRecords spare(*this);
  EMBANK_RETURN_IF_ERROR(spare.Provide(std::span(partitions).first(missing)));
  for (size_t i = 0; i < records.size(); ++i) {
    if (records[i] == nullptr) records[i] = spare.Insert(partition, parcel.ids[i], steps[i]);
  }
  if (missing < records.size()) RestoreSteps(keys, parcel.records);
  memory_.device.Write(format_, records, parcel.records);
  return absl::OkStatus();
}

void GrowingIndex::Discard(uint32_t partition, FairSharedMutex& mutex) {
  MutexLock lock(mutex);
  const KeyMap old = Replace(partition, maps_[partition].salt());
  lock.Unlock();
  Free(old);
}

KeyMap GrowingIndex::Replace(uint32_t partition, uint64_t salt) {
  if (bound_) {
    bound_->Forget(partition);
    bound_->SetRemoved(partition, 0);
  }
  return std::exchange(maps_[partition], KeyMap(salt));
}

void GrowingIndex::Free(const KeyMap& map) {
  std::array<uint32_t, 1024> numbers{};  // A few at a time, because writers wait for the pool.
  size_t count = 0;
  for (const KeyMap::Entry& entry : map.entries()) {
    if (entry.record != 0) numbers[count++] = entry.record;
    if (count == numbers.size()) pool_.Give({numbers.data(), std::exchange(count, 0)});
  }
  pool_.Give({numbers.data(), count});
  reservation_.Shrink(static_cast<int64_t>(map.bytes()));
}

absl::Status GrowingIndex::Resize(KeyMap& map, size_t keys) {
  const auto wanted = static_cast<int64_t>(map.BytesFor(keys));
  const int64_t growth = wanted - static_cast<int64_t>(map.bytes());
  const auto refuse = [&](const char* holder, int64_t free) {
    return absl::ResourceExhaustedError(
        absl::StrCat("its index needs ", FormatBytes(static_cast<double>(growth)), " more, but ",
                     holder, " has ", FormatBytes(static_cast<double>(free)), " free"));
  };
  if (growth > 0 && unchecked_bytes_.fetch_add(wanted) + wanted > 1 << 20) {
    const int64_t left = memory_.available_on_host();
    if (wanted > left - TableMemory::Spare()) return refuse("the shard's machine or cgroup", left);
    unchecked_bytes_ = 0;
  }
  if (growth > 0 && !reservation_.TryGrow(growth))
    return refuse("the shard", memory_.budget.free());
  try {
    map.Resize(keys);
  } catch (const std::bad_alloc&) {
    reservation_.Shrink(std::max<int64_t>(growth, 0));
    throw;
  }
  reservation_.Shrink(std::max<int64_t>(-growth, 0));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<NewRows>> GrowingIndex::Reserve(std::vector<uint32_t> partitions) {
  std::sort(partitions.begin(), partitions.end());
  auto spare = std::make_unique<SpareRecords>(*this);
  EMBANK_RETURN_IF_ERROR(spare->Reserve(std::move(partitions)));
  return spare;
}

absl::StatusOr<size_t> GrowingIndex::ExpectKeys(uint32_t partition, size_t rows, bool tight) {
  KeyMap& map = maps_[partition];
  if (map.bytes() == 0) {
    if (tight) map = KeyMap(map.salt() - map.salt() % kIndexPhases + TightestPhase(rows));
    EMBANK_RETURN_IF_ERROR(Resize(map, rows));
  }
  return rows - std::min(rows, map.size());
}

void GrowingIndex::Remove(Keys keys, std::span<uint8_t> removed) {
  std::vector<uint32_t> numbers;
  numbers.reserve(removed.size());
  for (size_t i = 0; i < removed.size(); ++i) {
    const uint32_t number = RemoveKey(keys.partitions[i], keys.ids[i]);
    if (number != 0) numbers.push_back(number);
    removed[i] = number != 0 ? 1 : 0;
  }
  pool_.Give(numbers);
}

size_t GrowingIndex::Displace(const Arrivals& arrivals, absl::FunctionRef<bool(Keys)> leave) {
  std::vector<uint8_t> removed;
  if (!bound_) return 0;
  bound_->Displace(arrivals, [&](Keys oldest) {
    if (!leave(oldest)) return false;
    removed.resize(oldest.ids.size());
    Remove(oldest, removed);
    return true;
  });
  return removed.size();
}

uint32_t GrowingIndex::RemoveKey(uint32_t partition, int64_t id) {
  KeyMap& map = maps_[partition];
  KeyMap::Entry* const entry = map.Find(id);
  if (entry == nullptr) return 0;
  if (bound_) bound_->Leave(partition, *entry);
  const uint32_t number = entry->record;
  map.Erase(entry);
  Count(partition, -1);
  return number;
}

// The cursor is a hash, so it stays good when writes rearrange the map between two calls.
std::vector<int64_t> GrowingIndex::FindIdle(uint32_t partition, int64_t step, int64_t idle_steps,
                                            std::optional<uint64_t>& cursor) const {
  constexpr size_t kEntriesAtATime = 8192;
  std::vector<int64_t> ids;
  const auto keep_if_idle = [&](const KeyMap::Entry& entry) {
    if (entry.AgeAt(step) >= idle_steps) ids.push_back(entry.key);
  };
  cursor = maps_[partition].VisitFrom(cursor.value_or(0), kEntriesAtATime, keep_if_idle);
  return ids;
}

bool GrowingIndex::Compact(uint32_t partition, size_t& cursor) {
  KeyMap& map = maps_[partition];
  const size_t keys = PlacesTaken(partition);
  if (cursor == 0 && 2 * map.BytesFor(keys) <= map.bytes() && map.bytes() > 0)
    Resize(map, keys).IgnoreError();

  const uint32_t limit = pool_.PackedLimit();
  std::vector<KeyMap::Entry*> beyond;
  const size_t most = std::min<size_t>(16 * BlockRows(format_.record_bytes), 8192);
  const size_t end = std::min<size_t>(map.entries().size(), cursor + (1 << 17));
  for (; cursor < end && beyond.size() < most; ++cursor) {
    if (map.entries()[cursor].record > limit) beyond.push_back(&map.entries()[cursor]);
  }
  SpareRecords spare(*this);
  pool_.TakeUpTo(limit, beyond.size(), spare.numbers());
  const size_t count = spare.numbers().size();
  if (count == 0) return beyond.empty() && cursor < map.entries().size();
  const Buffer staged = AllocateBuffer(count * format_.record_bytes);
  std::vector<std::byte*> rows(count);
  std::vector<std::byte*> records(count);
  for (size_t i = 0; i < count; ++i) {
    rows[i] = staged.get() + i * format_.record_bytes;
    records[i] = pool_.Address(beyond[i]->record);
  }
  memory_.device.Read(format_, records, rows);
  for (size_t i = 0; i < count; ++i) {
    std::swap(beyond[i]->record, spare.numbers()[i]);
    records[i] = pool_.Address(beyond[i]->record);
  }
  memory_.device.Write(format_, records, {rows.data(), count});
  return count == beyond.size() && cursor < map.entries().size();
}

void GrowingIndex::Append(const KeyMap::Entry& entry, RowList& rows) const {
  rows.ids.push_back(entry.key);
  rows.steps.push_back(entry.step);
  rows.records.push_back(pool_.Address(entry.record));
}

void GrowingIndex::Positions(Keys keys, std::span<uint64_t> positions) const {
  for (size_t i = 0; i < positions.size(); ++i)
    positions[i] = maps_[keys.partitions[i]].Hash(keys.ids[i]);
}

void GrowingIndex::ListRange(uint32_t partition, PositionRange range, RowList& rows) const {
  maps_[partition].VisitRange(range.first, range.last,
                              [&](const KeyMap::Entry& entry) { Append(entry, rows); });
}

std::optional<uint64_t> GrowingIndex::List(uint32_t partition, uint64_t cursor, size_t most,
                                           RowList& rows) const {
  const KeyMap& map = maps_[partition];
  const std::vector<KeyMap::Entry> entries = map.InOrderFrom(cursor, most);
  for (const KeyMap::Entry& entry : entries) Append(entry, rows);
  const uint64_t next = entries.size() < most ? 0 : map.Hash(entries.back().key) + 1;
  return next == 0 ? std::nullopt : std::optional(next);
}

}  // namespace embank
