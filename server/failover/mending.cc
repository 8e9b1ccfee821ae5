#include "server/failover/mending.h"

#include <algorithm>
#include <cstddef>

namespace embank::failover {
namespace {

class Mender {
 public:
  Mender(Roster& roster, std::span<const Sight> sights, std::vector<Pair>& failed)
      : roster_(roster), sights_(sights), failed_(failed) {}

  void Run() {
    for (size_t seat = 0; seat < sights_.size(); ++seat) {
      const Beat* const beat = sights_[seat].beat;
      if (beat == nullptr || beat->instance != roster_.seats[seat].instance) continue;
      for (const Result& result : beat->results) Take(beat->instance, result);
    }
    for (Copies& copies : roster_.partitions) Mend(copies);
    std::ranges::sort(deposed_);
    roster_.failovers += std::unique(deposed_.begin(), deposed_.end()) - deposed_.begin();
  }

 private:
  const Sight& SightOf(Instance member) const { return sights_[*roster_.SeatOf(member)]; }
  bool IsUp(Instance member) const { return SightOf(member).is_fresh && !SightOf(member).is_down; }

  void Take(Instance primary, const Result& result) {
    if (result.partition >= roster_.partitions.size()) return;
    Copies& copies = roster_.partitions[result.partition];
    if (copies.primary != primary || copies.change != result.change || copies.change == 0) return;
    if (!result.succeeded) {
      failed_.emplace_back(primary, copies.joiner);
    } else if (!IsUp(copies.is_swapping() ? copies.backup : copies.joiner)) {
      return;
    } else if (copies.is_swapping()) {
      std::swap(copies.primary, copies.backup);
      copies.epoch = roster_.version;
      copies.deposed = 0;
    } else {
      copies.backup = copies.joiner;
    }
    copies.EndChange();
  }

  // Whether the primary, which has just answered, should go on without a follower.
  bool IsInTheWay(Instance follower, const Sight& primary) const {
    return SightOf(follower).is_down ||
           std::ranges::count(primary.beat->unreachable, follower) > 0 ||
           (IsStopping(SightOf(follower)) && !IsStopping(primary));
  }

  void Mend(Copies& copies) {
    const Sight& primary = SightOf(copies.primary);
    if (primary.is_down) {
      if (copies.joiner != 0) copies.EndChange();
      if (copies.backup == 0 || !IsUp(copies.backup)) return;
      deposed_.push_back(copies.primary);
      copies = {.primary = copies.backup,
                .deposed = copies.primary,
                .epoch = roster_.version,
                .born = copies.born};
      return;
    }
    if (!primary.is_fresh) return;
    if (copies.joiner != 0 && IsInTheWay(copies.joiner, primary)) {
      failed_.emplace_back(copies.primary, copies.joiner);
      copies.EndChange();
    }
    if (copies.backup != 0 && IsInTheWay(copies.backup, primary)) {
      if (copies.is_swapping()) copies.EndChange();
      copies.backup = 0;
    }
    if (IsStopping(primary) && copies.backup != 0 && IsUp(copies.backup) &&
        !IsStopping(SightOf(copies.backup)) && !copies.is_swapping()) {
      copies.joiner = 0;
      copies.change = roster_.version;
    }
  }

  Roster& roster_;
  const std::span<const Sight> sights_;
  std::vector<Pair>& failed_;
  std::vector<Instance> deposed_;
};

bool HasAnyCopy(const Roster& roster, Instance member) {
  return std::ranges::any_of(roster.partitions, [&](const Copies& copies) {
    return copies.Has(member) || copies.joiner == member;
  });
}

}  // namespace

void MendCopies(Roster& roster, std::span<const Sight> sights, std::vector<Pair>& failed) {
  Mender(roster, sights, failed).Run();
}

void MendSeats(Roster& roster, std::span<const Sight> sights) {
  std::vector<Seat>& seats = roster.seats;
  const size_t coordinator = *roster.SeatOf(roster.coordinator);
  for (size_t i = 0; !IsWilling(seats[coordinator], sights[coordinator]) && i < seats.size(); ++i) {
    if (!IsWilling(seats[i], sights[i])) continue;
    roster.SetCoordinator(seats[i].instance);
    break;
  }
  for (size_t i = 0; i < seats.size(); ++i) {
    Seat& seat = seats[i];
    const Beat* const beat = sights[i].beat;
    if (seat.instance != 0) {
      if ((seat.leaving || sights[i].is_down || IsStopping(sights[i])) &&
          seat.instance != roster.coordinator && !HasAnyCopy(roster, seat.instance))
        seat = {.address = seat.address, .leaving = seat.leaving};
    } else if (!seat.leaving && sights[i].is_fresh && beat->blank && !beat->health.stopping &&
               !beat->health.failed && !roster.SeatOf(beat->instance)) {
      seat = {seat.address, beat->instance, beat->zone,
              std::max<int64_t>(beat->health.memory_limit, 1)};
    }
  }
  std::erase_if(seats, [](const Seat& seat) { return seat.leaving && seat.instance == 0; });
}

}  // namespace embank::failover
