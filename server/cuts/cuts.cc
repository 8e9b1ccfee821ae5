#include "server/cuts/cuts.h"

#include <algorithm>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"

namespace embank {
namespace {

constexpr size_t kMostCuts = 64;
constexpr size_t kMostUsedIds = 4096;
constexpr absl::Duration kAMoment = absl::Milliseconds(200);

absl::Status CutIsOver() {
  return absl::DeadlineExceededError(
      "it no longer has the save's snapshot, because it restarted or the save stood still for too "
      "long; save again");
}

}  // namespace

absl::StatusOr<ChangesIn> TableCut::ChangesSince(uint64_t cut) const {
  const auto first = std::ranges::find(intervals, cut, &Interval::since);
  if (first != intervals.end()) return ChangesIn({first, intervals.end()});
  return absl::InvalidArgumentError("it has not tracked the changes since that cut");
}

absl::Status Cuts::Take(uint64_t cut, std::span<const std::shared_ptr<StoredTable>> tables,
                        uint64_t follower, bool is_live) {
  MutexLock lock(mutex_);
  if (cuts_.contains(cut)) return absl::OkStatus();
  if (std::ranges::count(used_ids_, cut) > 0) return CutIsOver();
  if (cuts_.size() == kMostCuts) {
    return absl::ResourceExhaustedError(
        absl::StrCat(kMostCuts, " saves are under way on it, which is the most; wait for one"));
  }
  if (!timer_) {
    timer_.emplace(std::min(life_ / 4, absl::Seconds(1)),
                   [this] { IgnoringExhaustion([this] { Expire(); }); });
  }
  used_ids_.push_back(cut);  // If this throws midway, a repeat must not begin a second interval.
  if (used_ids_.size() > kMostUsedIds) used_ids_.pop_front();
  Cut taken{{}, After(life_)};
  for (const std::shared_ptr<StoredTable>& table : tables) {
    std::shared_ptr<TableCut>& one = taken.tables[table.get()];
    if (one) continue;
    one = std::make_shared<TableCut>(table, memory_, is_live);
    if (follower != 0) one->intervals = followers_.Advance(table, follower, cut);
  }
  if (cuts_.empty()) NoteAdvance();
  cuts_.emplace(cut, std::move(taken));
  count_ = cuts_.size();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<TableCut>> Cuts::Find(uint64_t cut, const StoredTable& table) {
  MutexLock lock(mutex_);
  const auto found = cuts_.find(cut);
  if (found == cuts_.end()) return CutIsOver();
  const auto one = found->second.tables.find(&table);
  if (one != found->second.tables.end()) return one->second;
  return absl::InvalidArgumentError("the table is not in the cut");
}

void Cuts::NoteAdvance() {
  last_advance_ = Clock::now();
  held_writes_ = memory_.budget.held_writes();
}

absl::StatusOr<Cuts::Activity> Cuts::Renew(uint64_t cut, bool advanced) {
  MutexLock lock(mutex_);
  const auto found = cuts_.find(cut);
  if (found == cuts_.end()) return CutIsOver();
  found->second.expiry = After(life_);
  if (advanced) {
    if (held_writes_ != memory_.budget.held_writes()) holding_until_ = After(kAMoment);
    NoteAdvance();
    for (const auto& [table, one] : found->second.tables) {
      if (one->snapshot.TakeHadWrites()) busy_until_ = After(kAMoment);
    }
  }
  return Activity{Clock::now() < busy_until_, Clock::now() < holding_until_};
}

Cuts::Cut Cuts::Remove(uint64_t cut) {
  auto removed = cuts_.extract(cut);
  count_ = cuts_.size();
  return removed ? std::move(removed.mapped()) : Cut();
}

void Cuts::End(uint64_t cut) {
  Cut ended;
  MutexLock lock(mutex_);
  if (std::ranges::count(used_ids_, cut) == 0) used_ids_.push_back(cut);  // It may yet arrive.
  if (used_ids_.size() > kMostUsedIds) used_ids_.pop_front();
  ended = Remove(cut);
}

void Cuts::Commit(uint64_t cut) {
  MutexLock lock(mutex_);
  followers_.Commit(cut);
}

void Cuts::ForgetIf(absl::FunctionRef<bool(const StoredTable&)> is_gone) {
  MutexLock lock(mutex_);
  followers_.ForgetIf(is_gone);
  for (auto& [id, cut] : cuts_)
    absl::erase_if(cut.tables, [&](const auto& entry) { return is_gone(*entry.first); });
  absl::erase_if(cuts_, [](const auto& entry) { return entry.second.tables.empty(); });
  count_ = cuts_.size();
}

void Cuts::Expire() {
  std::vector<Cut> ended;
  MutexLock lock(mutex_);
  followers_.ForgetIdle();
  const bool is_in_the_way = held_writes_ != memory_.budget.held_writes() &&
                             absl::FromChrono(Clock::now() - last_advance_) > life_;
  std::vector<uint64_t> due;
  for (const auto& [id, cut] : cuts_) {
    if (is_in_the_way || Clock::now() > cut.expiry) due.push_back(id);
  }
  for (const uint64_t id : due) {
    ended.push_back(Remove(id));
    spdlog::warn("gave up the snapshot of a save that {}",
                 is_in_the_way ? "stood still while writes waited for it" : "fell silent");
  }
}

}  // namespace embank
