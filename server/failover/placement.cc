#include "server/failover/placement.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <tuple>
#include <vector>

#include "server/coordinator/rebalance_plan.h"
#include "server/failover/safeguards.h"

namespace embank::failover {
namespace {

constexpr size_t kMostPeers = 3;
// A primary has about this many bytes of joins listed. A change to the tables waits for them.
constexpr int64_t kListedBytes = int64_t{64} << 20;

// The roster's shape, by seat, with the moves that it calls for.
class Target {
 public:
  Target(const Roster& roster, std::vector<bool> willing)
      : roster_(roster), willing_(std::move(willing)) {
    // Each zone's members are spread evenly round the ring.
    std::vector<std::tuple<double, std::string, size_t>> places;
    for (size_t seat = 0; seat < willing_.size(); ++seat) {
      if (roster.seats[seat].instance == 0) continue;
      double before = 0.5;
      double all = 0;
      for (size_t other = 0; other < willing_.size(); ++other) {
        if (roster.seats[other].instance == 0 || ZoneOf(other) != ZoneOf(seat)) continue;
        ++all;
        before += other < seat ? 1 : 0;
      }
      places.emplace_back(before / all, ZoneOf(seat), seat);
    }
    std::ranges::sort(places);
    for (const auto& place : places) ring_.push_back(std::get<2>(place));
  }

  bool IsWilling(size_t seat) const { return willing_[seat]; }
  size_t SeatOf(Instance member) const { return *roster_.SeatOf(member); }

  // Those that may have the other copy of the seat's partitions, the nearest first.
  std::vector<size_t> Partners(size_t seat) const {
    std::vector<size_t> partners;
    const size_t start = std::ranges::find(ring_, seat) - ring_.begin();
    for (size_t i = 1; i < ring_.size(); ++i) {
      const size_t other = ring_[(start + i) % ring_.size()];
      if (willing_[other]) partners.push_back(other);
    }
    const auto is_near = [&](size_t other) { return ZoneOf(other) == ZoneOf(seat); };
    if (!std::ranges::all_of(partners, is_near)) std::erase_if(partners, is_near);
    return partners;
  }

  // A swap that is listed counts as made.
  std::vector<PlannedMove> PrimaryMoves() const {
    std::vector<int64_t> weights(willing_.size());
    size_t places = roster_.partitions.size();
    for (size_t seat = 0; seat < weights.size() && places > 0; ++seat) {
      if (!willing_[seat]) continue;
      weights[seat] = roster_.seats[seat].weight;
      --places;
    }
    if (places == roster_.partitions.size()) return {};
    std::vector<uint32_t> owners;
    owners.reserve(roster_.partitions.size());
    for (const Copies& copies : roster_.partitions)
      owners.push_back(SeatOf(copies.is_swapping() ? copies.backup : copies.primary));
    return PlanMoves(owners, weights);
  }

  // For the partitions whose primary is in `seat`. A join that is listed counts as made.
  std::vector<PlannedMove> BackupMoves(size_t seat) const {
    std::vector<uint32_t> partitions;
    for (uint32_t partition = 0; partition < roster_.partitions.size(); ++partition) {
      if (roster_.partitions[partition].primary == roster_.seats[seat].instance)
        partitions.push_back(partition);
    }
    std::vector<size_t> peers = Partners(seat);
    peers.resize(std::min({peers.size(), kMostPeers, partitions.size()}));
    if (peers.empty()) return {};
    std::vector<int64_t> weights(willing_.size());
    for (const size_t peer : peers) weights[peer] = roster_.seats[peer].weight;
    std::vector<uint32_t> owners;
    owners.reserve(partitions.size());
    for (const uint32_t partition : partitions) {
      const Copies& copies = roster_.partitions[partition];
      owners.push_back(
          roster_.SeatOf(copies.joiner != 0 ? copies.joiner : copies.backup).value_or(seat));
    }
    std::vector<PlannedMove> moves = PlanMoves(owners, weights);
    for (PlannedMove& move : moves) move.partition = partitions[move.partition];
    return moves;
  }

 private:
  const std::string& ZoneOf(size_t seat) const { return roster_.seats[seat].zone; }

  const Roster& roster_;
  const std::vector<bool> willing_;
  std::vector<size_t> ring_;
};

std::vector<bool> Staying(const Roster& roster) {
  std::vector<bool> staying;
  staying.reserve(roster.seats.size());
  for (const Seat& seat : roster.seats) staying.push_back(seat.instance != 0 && !seat.leaving);
  return staying;
}

std::vector<bool> WillingOnes(const Roster& roster, std::span<const Sight> sights) {
  std::vector<bool> willing;
  willing.reserve(sights.size());
  for (size_t seat = 0; seat < sights.size(); ++seat)
    willing.push_back(IsWilling(roster.seats[seat], sights[seat]));
  return willing;
}

class Arranger {
 public:
  Arranger(Roster& roster, std::span<const Sight> sights, std::span<const Pair> avoided)
      : roster_(roster),
        sights_(sights),
        avoided_(avoided),
        target_(roster, WillingOnes(roster, sights)),
        listed_(sights.size()),
        arriving_(sights.size()) {
    for (const Copies& copies : roster.partitions) {
      if (copies.joiner != 0) Count(target_.SeatOf(copies.primary), target_.SeatOf(copies.joiner));
    }
  }

  void Run() {
    roster_.lacks_room = false;
    MoveBackups(/*only_missing=*/true);
    const auto is_protecting = [](const Copies& one) { return one.backup == 0 && one.joiner != 0; };
    if (std::ranges::any_of(roster_.partitions, is_protecting) || !IsCalm()) return;
    if (MovePrimaries()) return;
    MoveBackups(/*only_missing=*/false);
    if (must_wait_ || std::ranges::any_of(roster_.partitions, &Copies::change)) return;
    for (Seat& seat : roster_.seats) seat.settled = seat.instance != 0;
  }

 private:
  bool IsUp(size_t seat) const {
    return sights_[seat].is_fresh && sights_[seat].beat->instance == roster_.seats[seat].instance;
  }

  bool IsCalm() const {
    for (size_t seat = 0; seat < sights_.size(); ++seat) {
      if (roster_.seats[seat].instance != 0 && (!IsUp(seat) || IsStopping(sights_[seat])))
        return false;
    }
    return true;
  }

  int64_t BytesOfACopy(size_t seat) const {
    return sights_[seat].beat == nullptr ? 0 : sights_[seat].beat->health.copy_bytes;
  }

  void Count(size_t from, size_t to) {
    ++listed_[from];
    arriving_[to] += BytesOfACopy(from);
  }

  bool HasRoom(size_t from, size_t to) const {
    return sights_[to].beat->health.memory_free - arriving_[to] >= BytesOfACopy(from);
  }

  // False if the seat has no room. Otherwise the join is listed, now or in a later roster.
  bool Join(Copies& copies, size_t to) {
    const size_t from = target_.SeatOf(copies.primary);
    if (!HasRoom(from, to)) return false;
    if (std::ranges::count(avoided_, Pair(copies.primary, roster_.seats[to].instance)) > 0 ||
        std::ranges::count(sights_[from].beat->unreachable, roster_.seats[to].instance) > 0) {
      must_wait_ = true;
      return false;
    }
    const int64_t most = std::clamp<int64_t>(kListedBytes / (BytesOfACopy(from) + 1), 2, 32);
    if (listed_[from] >= most) return true;
    Count(from, to);
    copies.joiner = roster_.seats[to].instance;
    copies.change = roster_.version;
    if (!Keeps(Safeguard::kJoinBeforeDropping)) copies.backup = 0;
    return true;
  }

  // For the only member that stays. Their removal then waits for another.
  void ProtectOnThoseThatLeave(size_t seat) {
    if (!target_.IsWilling(seat)) return;
    for (size_t to = 0; to < sights_.size(); ++to) {
      if (!roster_.seats[to].leaving || !IsUp(to) || IsStopping(sights_[to])) continue;
      for (Copies& copies : roster_.partitions) {
        if (copies.primary == roster_.seats[seat].instance && copies.backup == 0 &&
            copies.change == 0)
          Join(copies, to);
      }
    }
  }

  void MoveBackups(bool only_missing) {
    for (size_t seat = 0; seat < sights_.size(); ++seat) {
      if (roster_.seats[seat].instance == 0 || !IsUp(seat)) continue;
      const std::vector<size_t> partners = target_.Partners(seat);
      if (partners.empty()) ProtectOnThoseThatLeave(seat);
      for (const PlannedMove& move : target_.BackupMoves(seat)) {
        Copies& copies = roster_.partitions[move.partition];
        if (copies.change != 0 || (only_missing && copies.backup != 0) || Join(copies, move.to))
          continue;
        // A backup that may stay does so. In the place of any other, any partner will do.
        if (std::ranges::count(partners, move.from) > 0 ||
            std::ranges::any_of(partners, [&](size_t to) { return Join(copies, to); }))
          continue;
        roster_.lacks_room |=
            std::ranges::none_of(partners, [&](size_t to) { return HasRoom(seat, to); });
      }
    }
  }

  // A primary moves by a swap with its backup, so the seat that is to get it may first have to
  // join. Returns whether any such move is under way.
  bool MovePrimaries() {
    std::vector<int64_t> surplus(sights_.size());  // Below 0 for one that is to get some.
    for (const PlannedMove& move : target_.PrimaryMoves()) {
      ++surplus[move.from];
      --surplus[move.to];
    }
    bool is_moving = std::ranges::any_of(roster_.partitions, &Copies::is_swapping);
    // `step` says where the partition's primary is bound for, if anywhere.
    const auto for_each_surplus = [&](auto step) {
      for (Copies& copies : roster_.partitions) {
        const size_t from = target_.SeatOf(copies.primary);
        if (surplus[from] <= 0 || copies.backup == 0 || copies.is_swapping()) continue;
        const std::optional<size_t> to = step(copies, from);
        if (!to) continue;
        --surplus[from];
        ++surplus[*to];
        is_moving = true;
      }
    };
    for_each_surplus([&](Copies& copies, size_t /*from*/) -> std::optional<size_t> {
      const size_t to = target_.SeatOf(copies.joiner != 0 ? copies.joiner : copies.backup);
      if (surplus[to] >= 0) return std::nullopt;
      if (copies.joiner == 0) copies.change = roster_.version;
      return to;
    });
    for_each_surplus([&](Copies& copies, size_t from) -> std::optional<size_t> {
      if (copies.change != 0) return std::nullopt;
      return FindTaker(copies, from, surplus);
    });
    return is_moving;
  }

  std::optional<size_t> FindTaker(Copies& copies, size_t from,
                                  const std::vector<int64_t>& surplus) {
    const std::vector<size_t> partners = target_.Partners(from);
    const size_t backup = target_.SeatOf(copies.backup);
    const auto is_partner = [&](size_t seat) { return std::ranges::count(partners, seat) > 0; };
    std::optional<size_t> in_own_zone;  // It can take the partition only from the backup.
    for (size_t to = 0; to < surplus.size(); ++to) {
      if (surplus[to] >= 0 || to == backup) continue;
      if (is_partner(to) || !is_partner(backup)) {
        if (Join(copies, to)) return to;
      } else if (HasRoom(from, to)) {
        in_own_zone = to;
      }
    }
    // One that is leaving gives way to its backup in any case.
    if (!target_.IsWilling(backup) || (!in_own_zone && target_.IsWilling(from)))
      return std::nullopt;
    copies.change = roster_.version;
    return in_own_zone.value_or(backup);
  }

  Roster& roster_;
  const std::span<const Sight> sights_;
  const std::span<const Pair> avoided_;
  const Target target_;
  std::vector<int64_t> listed_;    // By seat: the joins of which it is the primary.
  std::vector<int64_t> arriving_;  // And the bytes of those of which it is the joiner.
  bool must_wait_ = false;         // For a join that may be tried again later.
};

}  // namespace

void Arrange(Roster& roster, std::span<const Sight> sights, std::span<const Pair> avoided) {
  Arranger(roster, sights, avoided).Run();
}

void DealBackups(Roster& roster) {
  const Target target(roster, Staying(roster));
  for (size_t seat = 0; seat < roster.seats.size(); ++seat) {
    if (roster.seats[seat].instance == 0) continue;
    for (const PlannedMove& move : target.BackupMoves(seat)) {
      Copies& copies = roster.partitions[move.partition];
      if (copies.born == roster.version) copies.backup = roster.seats[move.to].instance;
    }
  }
}

void DealAll(Roster& roster) {
  for (const PlannedMove& move : Target(roster, Staying(roster)).PrimaryMoves())
    roster.partitions[move.partition].primary = roster.seats[move.to].instance;
  DealBackups(roster);
}

int64_t MisplacedPrimaries(const Roster& roster) {
  return std::ssize(Target(roster, Staying(roster)).PrimaryMoves()) +
         std::ranges::count_if(roster.partitions, &Copies::is_swapping);
}

}  // namespace embank::failover
