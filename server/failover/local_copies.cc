#include "server/failover/local_copies.h"

#include <algorithm>
#include <utility>

#include "server/failover/safeguards.h"

namespace embank::failover {

void LocalCopies::Follow(SharedRoster roster) {
  const SharedRoster old = std::exchange(roster_, std::move(roster));
  if (roster_ && roster_->partitions.size() > copies_.size()) {
    copies_.resize(roster_->partitions.size());
    log_.Resize(copies_.size());
  }
  const auto copies_in = [](const SharedRoster& one, uint32_t partition) {
    return one && partition < one->partitions.size() ? one->partitions[partition] : Copies();
  };
  for (uint32_t partition = 0; partition < copies_.size(); ++partition)
    FollowPartition(partition, copies_in(old, partition), copies_in(roster_, partition));
  UpdateGrantors();
}

// It may have missed rosters in between, but none in which it would have had to act.
void LocalCopies::FollowPartition(uint32_t partition, const Copies& old, const Copies& next) {
  Copy& copy = copies_[partition];
  const bool is_joining = next.joiner == self_ && next.change == copy.filled_by;
  if (next.Has(self_) && (next.born != old.born || copy.rows == Rows::kNone)) {
    copy = {.rows = Rows::kWhole, .is_served = copy.is_served};
    log_.Restart(partition, 0);
  } else if (!next.Has(self_) && !is_joining && copy.rows != Rows::kNone) {
    copy = {.rows = Rows::kStale, .is_served = copy.is_served};
    log_.Restart(partition, 0);
  }
  if (next.primary == self_ && next.epoch != old.epoch && next.deposed != 0 &&
      Keeps(Safeguard::kOutwaitLeases))
    copy.serve_from = watch_.EndOfGrantTo(next.deposed);
  if (next.change != old.change) log_.SetPaused(partition, false);
  UpdateFollowers(partition);
}

void LocalCopies::UpdateFollowers(uint32_t partition) {
  if (!IsPrimaryOf(partition)) return log_.SetFollowers(partition, {}, 0);
  const Copies& copies = roster_->partitions[partition];
  const Copy& copy = copies_[partition];
  const bool counts =
      copy.ended == copies.change && copy.is_ready && Keeps(Safeguard::kReadyJoinerCounts);
  log_.SetFollowers(partition, {copies.backup, counts ? copies.joiner : 0}, roster_->version);
}

void LocalCopies::UpdateGrantors() {
  grantors_.clear();
  const auto need = [&](Instance grantor) {
    if (std::ranges::count(grantors_, grantor) == 0) grantors_.push_back(grantor);
  };
  for (uint32_t partition = 0; partition < copies_.size(); ++partition) {
    if (!copies_[partition].is_served) continue;
    if (!IsPrimaryOf(partition)) need(0);
    for (const Instance follower : log_.FollowersOf(partition)) {
      if (follower != 0 && Keeps(Safeguard::kReadLease)) need(follower);
    }
  }
}

Time LocalCopies::ReadableUntil() const {
  Time until = Time::max();
  for (const Instance grantor : grantors_)
    until = std::min(until, grantor == 0 ? Time::min() : watch_.LeaseFrom(grantor));
  return until;
}

SavedCopies LocalCopies::Save() const {
  SavedCopies saved{roster_};
  for (uint32_t partition = 0; partition < copies_.size(); ++partition) {
    const Copy& copy = copies_[partition];
    if (copy.rows != Rows::kWhole) continue;
    saved.copies.push_back(
        {partition, log_.applied(partition), copy.filled_by, copy.is_ready ? copy.ended : 0});
  }
  for (const SharedEntry& entry : log_.entries()) saved.entries.push_back(*entry);
  return saved;
}

// A fill that was under way has failed, because the joiner has had some of its shipments.
void LocalCopies::Load(const SavedCopies& saved) {
  for (const auto& [partition, applied, filled_by, ready] : saved.copies) {
    const Copies& copies = roster_->partitions[partition];
    copies_[partition] = {.rows = Rows::kWhole,
                          .filled_by = filled_by,
                          .serve_from = copies_[partition].serve_from,
                          .ended = copies.joiner != 0 ? copies.change : 0,
                          .is_ready = ready != 0 && ready == copies.change};
    log_.Restart(partition, applied);
    UpdateFollowers(partition);
  }
  for (const Entry& entry : saved.entries) log_.Append(entry.places, entry.body);
}

bool LocalCopies::is_blank() const {
  return matched_ == roster_ && !(roster_ && roster_->SeatOf(self_)) &&
         std::ranges::all_of(copies_, [](const Copy& copy) { return copy.rows == Rows::kNone; });
}

std::vector<Result> LocalCopies::Results(Time now) const {
  std::vector<Result> results;
  for (uint32_t partition = 0; partition < copies_.size(); ++partition) {
    if (!IsPrimaryOf(partition)) continue;
    const Copies& copies = roster_->partitions[partition];
    const Copy& copy = copies_[partition];
    if (copies.joiner != 0 && copy.ended == copies.change)
      results.push_back({partition, copies.change, copy.is_ready});
    if (copies.is_swapping() && !copy.is_served && log_.IsIdle(partition) && now >= copy.serve_from)
      results.push_back({partition, copies.change, true});
  }
  return results;
}

std::optional<Duty> LocalCopies::BeginDuty(Time now) {
  Duty duty{roster_, {}, {}, {}};
  bool is_due = matched_ != roster_;
  for (uint32_t partition = 0; partition < copies_.size(); ++partition) {
    Copy& copy = copies_[partition];
    const bool is_swapping = IsPrimaryOf(partition) && roster_->partitions[partition].is_swapping();
    const bool serves = IsPrimaryOf(partition) && !is_swapping && now >= copy.serve_from &&
                        (copy.is_served || log_.IsIdle(partition));
    is_due = is_due || serves != copy.is_served;
    if (is_swapping && copy.is_served) duty.swap.push_back(partition);
    if (serves) duty.serve.push_back(partition);
    copy.is_served = copy.is_served || serves;
    if (copy.rows == Rows::kStale && !log_.IsBusy(partition)) duty.discard.push_back(partition);
  }
  if (!is_due && duty.discard.empty()) return std::nullopt;
  UpdateGrantors();
  return duty;
}

void LocalCopies::EndDuty(const Duty& duty, std::span<const uint32_t> served, bool is_done) {
  for (Copy& copy : copies_) copy.is_served = false;
  for (const uint32_t partition : served) copies_[partition].is_served = true;
  UpdateGrantors();
  if (!is_done) return;
  matched_ = duty.roster;
  for (const uint32_t partition : duty.discard) {
    if (copies_[partition].rows == Rows::kStale) copies_[partition].rows = Rows::kNone;
  }
}

SharedEntry LocalCopies::Append(std::span<const uint32_t> partitions, std::shared_ptr<void> body) {
  std::vector<Place> places;
  places.reserve(partitions.size());
  for (const uint32_t partition : partitions) {
    if (!IsPrimaryOf(partition) || !copies_[partition].is_served) return nullptr;
    places.push_back({.partition = partition, .epoch = roster_->partitions[partition].epoch});
  }
  return log_.Append(std::move(places), std::move(body));
}

std::optional<Fill> LocalCopies::NextFill() const {
  std::optional<Fill> oldest;
  for (uint32_t partition = 0; matched_ && partition < copies_.size(); ++partition) {
    if (!IsPrimaryOf(partition) || !copies_[partition].is_served) continue;
    const Copies& copies = roster_->partitions[partition];
    if (copies.joiner != 0 && copies_[partition].ended != copies.change &&
        matched_->version >= copies.change && (!oldest || copies.change < oldest->change))
      oldest = Fill{partition, copies.change, copies.joiner};
  }
  return oldest;
}

bool LocalCopies::IsListed(const Fill& fill) const {
  return IsPrimaryOf(fill.partition) && roster_->partitions[fill.partition].change == fill.change;
}

std::optional<uint64_t> LocalCopies::Pause(const Fill& fill) {
  if (!IsListed(fill)) return std::nullopt;
  log_.SetPaused(fill.partition, true);
  return log_.IsBusy(fill.partition) ? std::nullopt : std::optional(log_.applied(fill.partition));
}

void LocalCopies::EndFill(const Fill& fill, bool succeeded) {
  if (!IsListed(fill)) return;
  copies_[fill.partition].ended = fill.change;
  copies_[fill.partition].is_ready = succeeded;
  log_.SetPaused(fill.partition, false);
  UpdateFollowers(fill.partition);
  UpdateGrantors();
}

LocalCopies::Accepting LocalCopies::BeginAccept(std::span<const Place> places) {
  Accepting accepting{{self_, roster_ ? roster_->version : 0}, {}};
  for (const Place& place : places) {
    if (!roster_ || place.partition >= roster_->partitions.size()) continue;
    const Copies& copies = roster_->partitions[place.partition];
    if (copies_[place.partition].rows != Rows::kWhole || copies.primary == self_ ||
        (place.epoch != copies.epoch && Keeps(Safeguard::kEpochAndOrder)))
      continue;
    const EntryLog::Order order = log_.OrderOf(place);
    if (order != EntryLog::Order::kNotYet) accepting.answer.partitions.push_back(place.partition);
    if (order == EntryLog::Order::kNext) accepting.places.push_back(place);
  }
  for (const Place& place : accepting.places) log_.Begin(place.partition);
  return accepting;
}

void LocalCopies::EndAccept(const Accepting& accepting) {
  for (const Place& place : accepting.places) log_.End(place.partition, place.number);
}

LocalCopies::Shipping LocalCopies::BeginShipment(uint32_t partition, uint64_t change,
                                                 uint64_t sequence) {
  if (!roster_ || roster_->version < change) return Shipping::kNotYet;
  if (partition >= roster_->partitions.size()) return Shipping::kOver;
  const Copies& copies = roster_->partitions[partition];
  Copy& copy = copies_[partition];
  if (copies.joiner != self_ || copies.change != change) return Shipping::kOver;
  if (!matched_ || matched_->version < change || copy.rows == Rows::kStale ||
      log_.IsBusy(partition))
    return Shipping::kNotYet;
  if (copy.rows == Rows::kNone) copy = {.rows = Rows::kFilling, .filled_by = change};
  if (sequence <= copy.shipments) return Shipping::kHad;
  if (sequence != copy.shipments + 1 || copy.rows != Rows::kFilling) return Shipping::kOver;
  log_.Begin(partition);
  return Shipping::kTake;
}

void LocalCopies::EndShipment(uint32_t partition, bool succeeded, std::optional<uint64_t> last) {
  log_.End(partition, last.value_or(0));
  Copy& copy = copies_[partition];
  if (copy.rows != Rows::kFilling) return;
  if (!succeeded) {
    copy.rows = Rows::kStale;
    return;
  }
  ++copy.shipments;
  if (last) copy.rows = Rows::kWhole;
}

}  // namespace embank::failover
