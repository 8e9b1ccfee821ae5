#include "server/storage/key_map.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <string>
#include <utility>

namespace embank {
namespace {

// Larger maps come straight from the kernel, so that those they outgrow go back to it.
Device::Memory AllocateZeros(size_t bytes) {
  constexpr size_t kSmallestMapped = size_t{32} << 10;
  std::string refusal;
  Device::Memory memory =
      bytes >= kSmallestMapped
          ? HostDevice().Allocate(bytes, refusal)
          : Device::Memory(static_cast<std::byte*>(std::calloc(bytes, 1)), std::free);
  if (!memory) throw std::bad_alloc();
  return memory;
}

}  // namespace

void KeyMap::Resize(size_t keys) {
  const size_t new_bytes = BytesFor(keys);
  const Device::Memory old_memory =
      std::exchange(memory_, new_bytes == 0 ? nullptr : AllocateZeros(new_bytes));
  const std::span<Entry> old =
      std::exchange(entries_, {reinterpret_cast<Entry*>(memory_.get()), new_bytes / sizeof(Entry)});
  size_ = 0;
  for (const Entry& entry : old) {
    if (entry.record != 0) Insert(entry);
  }
}

void KeyMap::Insert(Entry entry) {
  Entry* place = Home(Hash(entry.key));
  while (place->record != 0) place = After(place);
  *place = entry;
  ++size_;
}

// Moves later entries back into the gap, so that no search ends early and nothing is left as a
// marker.
void KeyMap::Erase(Entry* entry) {
  const auto distance = [&](const Entry* from, const Entry* to) {
    return to >= from ? to - from : to - from + std::ssize(entries_);
  };
  Entry* gap = entry;
  for (Entry* next = After(gap); next->record != 0; next = After(next)) {
    if (distance(Home(Hash(next->key)), next) >= distance(gap, next))
      *std::exchange(gap, next) = *next;
  }
  gap->record = 0;
  --size_;
}

void KeyMap::VisitRange(uint64_t first, uint64_t last,
                        absl::FunctionRef<void(const Entry&)> visit) const {
  VisitFrom(first, HomeIndex(last) - HomeIndex(first) + 1, [&](const Entry& entry) {
    if (const uint64_t hash = Hash(entry.key); first <= hash && hash <= last) visit(entry);
  });
}

std::vector<KeyMap::Entry> KeyMap::InOrderFrom(uint64_t from, size_t most) const {
  std::vector<std::pair<uint64_t, Entry>> found;
  // No entry lies beyond a free one from its home, so at a free one all lower hashes have been
  // seen. The last homes' entries may have wrapped round to the front.
  const size_t capacity = entries_.size();
  for (size_t i = HomeIndex(from); capacity > 0; ++i) {
    const Entry& entry = entries_[i % capacity];
    if (entry.record == 0) {
      if (found.size() >= most || i >= capacity) break;
      continue;
    }
    const uint64_t hash = Hash(entry.key);
    const bool wrapped = HomeIndex(hash) > i % capacity;
    if (hash >= from && wrapped == (i >= capacity)) found.emplace_back(hash, entry);
  }

  const auto by_hash = [](const auto& a, const auto& b) { return a.first < b.first; };
  std::vector<Entry> entries(std::min(most, found.size()));
  if (entries.empty()) return entries;
  std::nth_element(found.begin(), found.begin() + std::ssize(entries) - 1, found.end(), by_hash);
  for (size_t i = 0; i < entries.size(); ++i) entries[i] = found[i].second;
  return entries;
}

}  // namespace embank
