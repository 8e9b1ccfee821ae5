#include "server/storage/growing_index.h"

#include <algorithm>
#include <array>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/buffer.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/rows/merged_rows.h"

namespace embank {
namespace {

// How long before `step` a row was written. It is negative if another trainer is ahead.
int32_t Age(const KeyMap::Entry& entry, int64_t step) {
  return static_cast<int32_t>(static_cast<uint32_t>(step) - entry.step);
}

// Calls visit(partition, how many times it occurs) for each of the sorted `partitions`.
template <typename Visit>
void ForEachRun(std::span<const uint32_t> partitions, Visit visit) {
  for (auto run = partitions.begin(); run != partitions.end();) {
    const auto end = std::upper_bound(run, partitions.end(), *run);
    visit(*run, static_cast<size_t>(end - run));
    run = end;
  }
}

}  // namespace

GrowingIndex::GrowingIndex(uint32_t partitions, const RecordFormat& format,
                           const TableMemory& memory, Reservation& reservation)
    : format_(format),
      memory_(memory),
      reservation_(reservation),
      pool_(format.record_bytes, memory, reservation),
      reserved_(partitions),
      counted_(partitions, 1) {
  maps_.reserve(partitions);
  const uint64_t salt = RandomId();
  for (uint32_t partition = 0; partition < partitions; ++partition)
    maps_.emplace_back(SplitMix64(salt + partition));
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

void GrowingIndex::Find(Keys keys, std::span<std::byte*> records) const {
  Probe(keys, [&](size_t i, const KeyMap::Entry* entry) {
    records[i] = entry == nullptr ? nullptr : pool_.Address(entry->record);
  });
}

void GrowingIndex::Touch(Keys keys, int64_t step, std::span<std::byte*> records) {
  Probe(keys, [&](size_t i, KeyMap::Entry* entry) {
    records[i] = entry == nullptr ? nullptr : pool_.Address(entry->record);
    if (entry != nullptr && Age(*entry, step) > 0) entry->step = static_cast<uint32_t>(step);
  });
}

void GrowingIndex::SetSteps(Keys keys, std::span<const uint32_t> steps) {
  Probe(keys, [&](size_t i, KeyMap::Entry* entry) {
    if (entry != nullptr) entry->step = steps[i];
  });
}

std::vector<uint32_t> GrowingIndex::Steps(Keys keys) const {
  std::vector<uint32_t> steps(keys.ids.size());
  Probe(keys, [&](size_t i, const KeyMap::Entry* entry) { steps[i] = entry->step; });
  return steps;
}

void GrowingIndex::SetCounted(uint32_t partition, bool counted) {
  const auto rows = static_cast<int64_t>(SizeOf(partition));
  Count(partition, -rows);
  counted_[partition] = counted ? 1 : 0;
  Count(partition, rows);
}

absl::Status GrowingIndex::Open(uint32_t partition, uint64_t salt, size_t rows) {
  Free(std::exchange(maps_[partition], KeyMap(salt)));
  return Resize(maps_[partition], rows);
}

KeyMap GrowingIndex::Detach(uint32_t partition) {
  return std::exchange(maps_[partition], KeyMap(SaltOf(partition)));
}

void GrowingIndex::Free(const KeyMap& detached) {
  std::array<uint32_t, 1024> numbers{};  // A few at a time, because writers wait for the pool.
  size_t count = 0;
  for (const KeyMap::Entry& entry : detached.entries()) {
    if (entry.record != 0) numbers[count++] = entry.record;
    if (count == numbers.size()) pool_.Give({numbers.data(), std::exchange(count, 0)});
  }
  pool_.Give({numbers.data(), count});
  reservation_.Shrink(static_cast<int64_t>(detached.bytes()));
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
    if (wanted > left - TableMemory::kSpareBytes)
      return refuse("the shard's machine or cgroup", left);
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

void GrowingIndex::Room::GiveUpPlaces() {
  ForEachRun(places_,
             [&](uint32_t partition, size_t count) { index_->reserved_[partition] -= count; });
  places_.clear();
}

absl::Status GrowingIndex::Reserve(std::vector<uint32_t> partitions, Room& room) {
  EMBANK_RETURN_IF_ERROR(MakeRoom(partitions, room));
  ForEachRun(partitions, [&](uint32_t partition, size_t count) { reserved_[partition] += count; });
  room.places_ = std::move(partitions);
  return absl::OkStatus();
}

absl::Status GrowingIndex::MakeRoom(std::span<const uint32_t> partitions, Room& room) {
  room.index_ = this;
  room.GiveUpPlaces();
  if (room.numbers_.size() < partitions.size()) {
    EMBANK_RETURN_IF_ERROR(pool_.Take(partitions.size() - room.numbers_.size(), room.numbers_));
  }
  absl::Status status;
  ForEachRun(partitions, [&](uint32_t partition, size_t count) {
    const size_t keys = PlacesTaken(partition) + count;
    if (status.ok() && !maps_[partition].Holds(keys)) status = Resize(maps_[partition], keys);
  });
  return status;
}

std::byte* GrowingIndex::Add(uint32_t partition, int64_t id, int64_t step, Room& room) {
  const uint32_t number = room.numbers_.back();
  room.numbers_.pop_back();
  maps_[partition].Insert({id, number, static_cast<uint32_t>(step)});
  Count(partition, 1);
  return pool_.Address(number);
}

bool GrowingIndex::Remove(uint32_t partition, int64_t id) {
  KeyMap& map = maps_[partition];
  KeyMap::Entry* const entry = map.Find(id, map.Home(map.Hash(id)));
  if (entry == nullptr) return false;
  pool_.Give({&entry->record, 1});
  map.Erase(entry);
  Count(partition, -1);
  return true;
}

size_t GrowingIndex::RemoveIdle(uint32_t partition, int64_t step, int64_t idle_steps,
                                absl::FunctionRef<void(int64_t)> before) {
  KeyMap& map = maps_[partition];
  std::vector<uint32_t> numbers;
  for (const KeyMap::Entry& entry : map.entries()) {
    if (entry.record == 0 || Age(entry, step) < idle_steps) continue;
    before(entry.key);
    numbers.push_back(entry.record);
  }
  // Erasing moves entries back, never to before the one erased unless they have been seen already.
  for (KeyMap::Entry& entry : map.entries()) {
    while (entry.record != 0 && Age(entry, step) >= idle_steps) map.Erase(&entry);
  }
  pool_.Give(numbers);
  Count(partition, -std::ssize(numbers));
  return numbers.size();
}

bool GrowingIndex::Pack(uint32_t partition, size_t& cursor) {
  KeyMap& map = maps_[partition];
  const size_t keys = PlacesTaken(partition);
  if (cursor == 0 && 2 * map.BytesFor(keys) <= map.bytes() && map.bytes() > 0)
    Resize(map, keys).IgnoreError();

  const uint32_t limit = pool_.PackedLimit();
  std::vector<KeyMap::Entry*> beyond;
  const size_t most = 64 * BlockRows(format_.record_bytes);
  for (; cursor < map.entries().size() && beyond.size() < most; ++cursor) {
    if (map.entries()[cursor].record > limit) beyond.push_back(&map.entries()[cursor]);
  }
  const size_t block = std::min(beyond.size(), 16 * BlockRows(format_.record_bytes));
  const Buffer staged = AllocateBuffer(block * format_.record_bytes);
  std::vector<std::byte*> rows(block);
  std::vector<std::byte*> records(block);
  for (size_t i = 0; i < block; ++i) rows[i] = staged.get() + i * format_.record_bytes;
  for (std::span<KeyMap::Entry*> rest = beyond; !rest.empty();) {
    Room room;
    room.index_ = this;
    pool_.TakeUpTo(limit, std::min(block, rest.size()), room.numbers_);
    const size_t count = room.numbers_.size();
    if (count == 0) return false;
    for (size_t i = 0; i < count; ++i) records[i] = pool_.Address(rest[i]->record);
    memory_.device.Read(format_, {records.data(), count}, {rows.data(), count});
    for (size_t i = 0; i < count; ++i) {
      std::swap(rest[i]->record, room.numbers_[i]);
      records[i] = pool_.Address(rest[i]->record);
    }
    memory_.device.Write(format_, {records.data(), count}, {rows.data(), count});
    rest = rest.subspan(count);
  }
  return cursor < map.entries().size();
}

std::optional<uint64_t> GrowingIndex::Scan(uint32_t partition, uint64_t cursor, size_t most,
                                           std::vector<int64_t>& ids,
                                           std::vector<std::byte*>& records,
                                           std::vector<uint32_t>& steps) const {
  const KeyMap& map = maps_[partition];
  const std::vector<KeyMap::Entry> entries = map.InOrderFrom(cursor, most);
  for (const KeyMap::Entry& entry : entries) {
    ids.push_back(entry.key);
    steps.push_back(entry.step);
    records.push_back(pool_.Address(entry.record));
  }
  const uint64_t next = entries.size() < most ? 0 : map.Hash(entries.back().key) + 1;
  return next == 0 ? std::nullopt : std::optional(next);
}

}  // namespace embank
