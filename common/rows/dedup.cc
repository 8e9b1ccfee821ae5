#include "common/rows/dedup.h"

#include <bit>
#include <numeric>

namespace embank {

Deduped Dedup(std::span<const int64_t> ids) {
  // Open addressing. A sparse table keeps the probe's branch predictable while it fits in cache.
  const size_t slots_per_id = ids.size() <= (size_t{1} << 16) ? 4 : 2;
  const size_t slots = std::bit_ceil(ids.size() * slots_per_id + 2);
  const int shift = 64 - std::countr_zero(slots);
  std::vector<uint32_t> table(slots);  // An index into `distinct` plus one; 0 is empty.

  Deduped result{std::vector<int64_t>(ids.size()), std::vector<uint32_t>(ids.size())};
  int64_t* const distinct = result.ids.data();
  uint32_t count = 0;
  for (size_t position = 0; position < ids.size(); ++position) {
    const int64_t id = ids[position];
    // One multiplication alone piles up IDs whose stride is a Fibonacci number.
    uint64_t hash = static_cast<uint64_t>(id) * 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 32)) * 0xbf58476d1ce4e5b9;
    size_t slot = hash >> shift;
    while (table[slot] != 0 && distinct[table[slot] - 1] != id) slot = (slot + 1) & (slots - 1);
    // Whether an ID is new cannot be predicted, so this part has no branch.
    const bool is_new = table[slot] == 0;
    distinct[count] = id;
    count += static_cast<uint32_t>(is_new);
    table[slot] |= count & -static_cast<uint32_t>(is_new);
    result.inverse[position] = table[slot] - 1;
  }
  result.ids.resize(count);
  return result;
}

Repeats GroupRepeats(const Deduped& deduped) {
  Repeats repeats{std::vector<uint32_t>(deduped.ids.size() + 1),
                  std::vector<uint32_t>(deduped.inverse.size())};
  for (uint32_t distinct : deduped.inverse) ++repeats.starts[distinct];
  std::partial_sum(repeats.starts.begin(), repeats.starts.end(), repeats.starts.begin());
  // Each entry is now its group's end. Filling backwards moves it to the start.
  for (size_t position = deduped.inverse.size(); position-- > 0;) {
    repeats.positions[--repeats.starts[deduped.inverse[position]]] =
        static_cast<uint32_t>(position);
  }
  return repeats;
}

}  // namespace embank
