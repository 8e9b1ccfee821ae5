#include "server/cuts/followers.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace embank {
namespace {

constexpr size_t kMostFollowers = 8;  // Of one table.
constexpr size_t kMostIntervals = 8;  // Each save that fails leaves one.
constexpr std::chrono::hours kFollowerLife{24};

}  // namespace

// The follower is out of the list meanwhile, so an exception cannot leave a gap in its intervals.
std::vector<Interval> Followers::Advance(const std::shared_ptr<StoredTable>& table,
                                         uint64_t follower, uint64_t cut) {
  Follower one{follower};
  if (const auto all = followers_.find(table.get()); all != followers_.end()) {
    auto found = std::ranges::find(all->second, follower, &Follower::name);
    if (found != all->second.end()) {
      one = std::move(*found);
      one.intervals.back().log->Close();
    } else if (all->second.size() == kMostFollowers) {
      found = all->second.begin();
    }
    if (found != all->second.end()) all->second.erase(found);
    if (all->second.empty()) followers_.erase(all);
  }
  std::vector<Interval>& intervals = one.intervals;
  auto first = intervals.end();
  while (first != intervals.begin() && std::prev(first)->log->is_complete() &&
         std::cmp_less(intervals.end() - first, kMostIntervals))
    --first;
  intervals.erase(intervals.begin(), first);
  std::vector<Interval> closed = intervals;
  intervals.push_back({cut, std::make_shared<ChangeLog>(table)});
  one.last_cut = Clock::now();
  followers_[table.get()].push_back(std::move(one));
  return closed;
}

void Followers::Commit(uint64_t cut) {
  for (auto& [table, followers] : followers_) {
    for (Follower& follower : followers) {
      std::vector<Interval>& intervals = follower.intervals;
      const auto found = std::ranges::find(intervals, cut, &Interval::since);
      if (found != intervals.end()) intervals.erase(intervals.begin(), found);
    }
  }
}

void Followers::ForgetIf(absl::FunctionRef<bool(const StoredTable&)> is_gone) {
  absl::erase_if(followers_,
                 [&](const auto& entry) { return entry.second.empty() || is_gone(*entry.first); });
}

void Followers::ForgetIdle() {
  const Deadline long_ago = Clock::now() - kFollowerLife;
  for (auto& [table, followers] : followers_)
    std::erase_if(followers, [&](const Follower& one) { return one.last_cut < long_ago; });
  absl::erase_if(followers_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace embank
