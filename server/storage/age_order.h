#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <absl/functional/function_ref.h>

#include "server/storage/key_map.h"
#include "server/storage/memory_budget.h"

namespace embank {

// Finds the keys of one partition's map that were written longest ago, the lowest first among those
// of one step. The answer is exact, so it depends on nothing but the map's keys and steps.
//
// It lists the oldest eighth of the keys. When those run low it searches the map for the next
// eighth, a little with each write, so that no write waits for a whole search. Not thread-safe.
class AgeOrder {
 public:
  // The map is to hold `share` keys, and has one that was written in `step`. The lists take their
  // memory from `reservation`, even past the limit.
  AgeOrder(const KeyMap& map, size_t share, uint32_t step, Reservation& reservation)
      : map_(map), share_(share), reservation_(reservation), now_(step) {}
  ~AgeOrder() { reservation_.Shrink(bytes_); }

  AgeOrder(const AgeOrder&) = delete;
  AgeOrder& operator=(const AgeOrder&) = delete;

  // It must hear of each entry that the map has got, and of each that it loses. A new step is both.
  // Neither throws.
  void Enter(const KeyMap::Entry& entry);
  void Leave(const KeyMap::Entry& entry) { listed_ -= AgedOf(entry) <= reach_ ? 1 : 0; }

  // Appends the `count` oldest keys that are not spared, or all there are. It no longer lists them,
  // so one that stays in the map must leave and enter again.
  void TakeOldest(size_t count, absl::FunctionRef<bool(const KeyMap::Entry&)> is_spared,
                  std::vector<int64_t>& keys);

 private:
  struct Aged {
    int64_t step;
    int64_t key;
    auto operator<=>(const Aged&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  static constexpr Aged kBeforeAll = {INT64_MIN, INT64_MIN};

  // An entry has only the low bits of its step.
  Aged AgedOf(const KeyMap::Entry& entry) const {
    return {now_ + static_cast<int32_t>(entry.step - static_cast<uint32_t>(now_)), entry.key};
  }
  const KeyMap::Entry* Current(Aged aged) const;  // Null if it has been written or removed since.

  void AddLate(Aged aged);
  std::optional<Aged> Pop();
  bool BeginSearch();  // False if every key is listed.
  void Search(size_t places);
  void EndSearch();
  void Forget();
  void Recount();

  const KeyMap& map_;
  const size_t share_;
  Reservation& reservation_;
  int64_t now_;  // The latest step.

  // Every key up to `bound_` is in one of the two lists. They may have it twice, or out of date.
  Aged bound_ = kBeforeAll;
  std::vector<Aged> sorted_;  // The oldest last.
  std::vector<Aged> late_;    // A heap of those that were written after a search had passed them.
  int64_t listed_ = 0;        // About how many are listed and current.

  // A search finds the keys above `bound_` and up to `reach_`. Between searches the two are equal.
  Aged reach_ = kBeforeAll;
  std::optional<uint64_t> cursor_;
  std::vector<Aged> found_;
  size_t writes_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace embank
