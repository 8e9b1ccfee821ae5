#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "common/base/portable.h"
#include "common/sizing/growth.h"
#include "server/kernels/device.h"

namespace embank {

// From the keys of one partition of a growing table to their records. It grows only when told to,
// so that its owner can reserve the memory first.
//
// It is not Abseil's map because of the bytes: this one grows by half at a time, and each partition
// does so at other sizes, which also keeps them from all pausing to grow in the same step.
class KeyMap {
 public:
  struct Entry {
    int64_t key;
    uint32_t record;  // Its number in the RecordPool. 0 marks a free entry, so no key is reserved.
    uint32_t step;    // The low bits of the last step that wrote it.

    // How long before `now` it was written. It is negative if another trainer is ahead.
    int32_t AgeAt(int64_t now) const {
      return static_cast<int32_t>(static_cast<uint32_t>(now) - step);
    }
  };

  // Keys that arrive in the order of another map's hashes pile up, so give each table its own
  // `salt`. Its low bits are the map's phase.
  explicit KeyMap(uint64_t salt) : salt_(salt) {}

  uint64_t salt() const { return salt_; }
  size_t size() const { return size_; }
  size_t bytes() const { return entries_.size_bytes(); }
  std::span<Entry> entries() const { return entries_; }  // With the free ones.

  bool Holds(size_t keys) const { return IndexHolds(entries_.size(), keys); }
  size_t BytesFor(size_t keys) const {
    static_assert(sizeof(Entry) == kIndexEntryBytes);
    return IndexEntries(keys, salt_ % kIndexPhases) * sizeof(Entry);
  }
  // Moves to BytesFor(keys) of memory; `keys` is at least size(). Throws std::bad_alloc.
  void Resize(size_t keys);

  uint64_t Hash(int64_t key) const { return SplitMix64(static_cast<uint64_t>(key) ^ salt_); }

  // Where the search for a key with `hash` starts. Null if the map has no memory.
  Entry* Home(uint64_t hash) const { return entries_.data() + HomeIndex(hash); }

  // Null if it is not there.
  Entry* Find(int64_t key, Entry* home) const {
    if (home == nullptr) return nullptr;
    for (Entry* entry = home; entry->record != 0; entry = After(entry)) {
      if (entry->key == key) return entry;
    }
    return nullptr;
  }

  Entry* Find(int64_t key) const { return Find(key, Home(Hash(key))); }

  void Insert(Entry entry);  // The key is new, and the map Holds one more.
  void Erase(Entry* entry);  // Moves others.

  // The `most` entries with the lowest hashes from `from` on, or all there are; the highest is
  // last. Hashes do not change with the map, so a scan in stages meets each key that stays exactly
  // once.
  std::vector<Entry> InOrderFrom(uint64_t from, size_t most) const;

  // Visits the entries in about `places` places, none twice. They include all with a hash from
  // `from` up to the one that it returns, or up to the highest if it returns nothing.
  template <typename Visit>
  std::optional<uint64_t> VisitFrom(uint64_t from, size_t places, Visit visit) const;

  // Visits the entries with hashes from `first` to `last`.
  void VisitRange(uint64_t first, uint64_t last, absl::FunctionRef<void(const Entry&)> visit) const;

 private:
  size_t HomeIndex(uint64_t hash) const {
    return static_cast<size_t>(static_cast<__uint128_t>(hash) * entries_.size() >> 64);
  }

  Entry* After(Entry* entry) const {
    return entry == &entries_.back() ? entries_.data() : entry + 1;
  }

  uint64_t salt_;
  Device::Memory memory_;
  std::span<Entry> entries_;
  size_t size_ = 0;
};

// No entry lies beyond a free one from its home, so it stops only at a free one.
template <typename Visit>
std::optional<uint64_t> KeyMap::VisitFrom(uint64_t from, size_t places, Visit visit) const {
  const size_t capacity = entries_.size();
  const size_t first = HomeIndex(from);
  for (size_t i = first; i < first + capacity; ++i) {
    const Entry& entry = entries_[i < capacity ? i : i - capacity];
    if (entry.record != 0) {
      visit(entry);
    } else if (i >= capacity) {
      break;
    } else if (i >= first + places) {
      return static_cast<uint64_t>((static_cast<__uint128_t>(i) << 64) / capacity);
    }
  }
  return std::nullopt;
}

}  // namespace embank
