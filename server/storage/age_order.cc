#include "server/storage/age_order.h"

#include <algorithm>
#include <functional>
#include <new>
#include <utility>

namespace embank {
namespace {

constexpr size_t kListedFraction = 8;
constexpr size_t kSampleKeys = 64;

// A map has under 2 places for each key, so a search ends within the writes for which it begins
// early.
constexpr size_t kEarlyFraction = 16;
constexpr size_t kPlacesPerWrite = 2 * kEarlyFraction;
constexpr size_t kWritesPerTurn = 32;

}  // namespace

void AgeOrder::Enter(const KeyMap::Entry& entry) try {
  const Aged aged = AgedOf(entry);
  now_ = std::max(now_, aged.step);
  if (aged <= reach_) {
    ++listed_;
    AddLate(aged);
    if (late_.size() > share_ / kListedFraction + kSampleKeys) Forget();
  }
  if (++writes_ % kWritesPerTurn != 0) return;
  const int64_t writes_left = static_cast<int64_t>(share_ - map_.size()) + listed_;
  if (cursor_ || (std::cmp_less(writes_left, share_ / kEarlyFraction) && BeginSearch()))
    Search(kWritesPerTurn * kPlacesPerWrite);
  Recount();
} catch (const std::bad_alloc&) {
  Forget();
}

void AgeOrder::Forget() {
  bound_ = reach_ = kBeforeAll;
  cursor_.reset();
  for (std::vector<Aged>* list : {&sorted_, &late_, &found_}) *list = std::vector<Aged>();
  listed_ = 0;
  Recount();
}

void AgeOrder::TakeOldest(size_t count, absl::FunctionRef<bool(const KeyMap::Entry&)> is_spared,
                          std::vector<int64_t>& keys) {
  std::vector<Aged> staying;
  Aged last = kBeforeAll;
  while (count > 0) {
    const std::optional<Aged> aged = Pop();
    if (!aged) break;
    if (std::exchange(last, *aged) == *aged) continue;
    const KeyMap::Entry* const entry = Current(*aged);
    if (entry == nullptr) continue;
    if (is_spared(*entry)) {
      staying.push_back(*aged);
    } else {
      keys.push_back(aged->key);
      --count;
    }
  }
  for (const Aged aged : staying) AddLate(aged);
}

const KeyMap::Entry* AgeOrder::Current(Aged aged) const {
  const KeyMap::Entry* const entry = map_.Find(aged.key);
  return entry != nullptr && entry->step == static_cast<uint32_t>(aged.step) ? entry : nullptr;
}

void AgeOrder::AddLate(Aged aged) {
  late_.push_back(aged);
  std::ranges::push_heap(late_, std::greater());
}

std::optional<AgeOrder::Aged> AgeOrder::Pop() {
  while (sorted_.empty() && (late_.empty() || late_.front() > bound_)) {
    if (!cursor_ && !BeginSearch()) return std::nullopt;
    Search(map_.entries().size());
  }
  const bool is_late = !late_.empty() && (sorted_.empty() || late_.front() < sorted_.back());
  if (is_late) std::ranges::pop_heap(late_, std::greater());
  std::vector<Aged>& list = is_late ? late_ : sorted_;
  const Aged aged = list.back();
  list.pop_back();
  constexpr size_t kAhead = 8;
  if (sorted_.size() > kAhead)
    __builtin_prefetch(map_.Home(map_.Hash(sorted_[sorted_.size() - kAhead].key)));
  return aged;
}

// The map's order is random, so its first keys are a fair sample.
bool AgeOrder::BeginSearch() {
  std::vector<Aged> sample;
  sample.reserve(kSampleKeys);
  for (const KeyMap::Entry& entry : map_.entries()) {
    if (entry.record != 0 && AgedOf(entry) > bound_) sample.push_back(AgedOf(entry));
    if (sample.size() == kSampleKeys) break;
  }
  if (sample.empty()) return false;
  const auto quantile = sample.begin() + std::ssize(sample) / int64_t{kListedFraction};
  std::ranges::nth_element(sample, quantile);
  reach_ = *quantile;
  cursor_ = 0;
  return true;
}

void AgeOrder::Search(size_t places) {
  const size_t before = found_.size();
  cursor_ = map_.VisitFrom(cursor_.value_or(0), places, [&](const KeyMap::Entry& entry) {
    if (const Aged aged = AgedOf(entry); aged <= reach_ && aged > bound_) found_.push_back(aged);
  });
  listed_ += static_cast<int64_t>(found_.size() - before);
  if (!cursor_) EndSearch();
}

void AgeOrder::EndSearch() {
  std::ranges::sort(found_, std::greater());
  // Rows that are written again leave their old places behind.
  if (2 * (listed_ - std::ssize(found_)) < std::ssize(sorted_)) {
    std::erase_if(sorted_, [&](Aged aged) { return Current(aged) == nullptr; });
    listed_ = std::ssize(found_) + std::ssize(sorted_);
  }
  std::vector<Aged> all(found_.size() + sorted_.size());
  std::ranges::copy(sorted_, std::ranges::copy(found_, all.begin()).out);
  listed_ = std::clamp<int64_t>(listed_, 0, std::ssize(all) + std::ssize(late_));
  sorted_ = std::move(all);
  found_ = std::vector<Aged>();
  bound_ = reach_;
  Recount();
}

void AgeOrder::Recount() {
  const auto bytes = static_cast<int64_t>(
      (sorted_.capacity() + late_.capacity() + found_.capacity()) * sizeof(Aged));
  if (bytes != bytes_) reservation_.ForceGrow(bytes - std::exchange(bytes_, bytes));
}

}  // namespace embank
