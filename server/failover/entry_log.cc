#include "server/failover/entry_log.h"

#include <algorithm>
#include <utility>

#include "server/failover/safeguards.h"

namespace embank::failover {

bool EntryLog::IsIdle(uint32_t partition) const {
  const Stream& stream = streams_[partition];
  return !stream.is_busy && stream.applied == stream.numbered;
}

void EntryLog::Restart(uint32_t partition, uint64_t applied) {
  for (const SharedEntry& entry : entries_) {
    if (std::erase_if(entry->places, [&](const Place& one) { return one.partition == partition; }) >
        0)
      entry->is_whole = false;
  }
  const bool is_busy = IsBusy(partition);
  streams_[partition] = {
      .applied = applied, .numbered = applied, .is_busy = is_busy, .was_restarted = is_busy};
}

void EntryLog::SetFollowers(uint32_t partition, std::array<Instance, 2> followers,
                            uint64_t version) {
  const std::array<Follower, 2> old = streams_[partition].followers;
  for (size_t i = 0; i < followers.size(); ++i) {
    const auto* const known = std::ranges::find(old, followers[i], &Follower::instance);
    streams_[partition].followers[i] =
        known != old.end() ? *known : Follower{followers[i], version};
  }
}

std::array<Instance, 2> EntryLog::FollowersOf(uint32_t partition) const {
  const auto& [backup, joiner] = streams_[partition].followers;
  return {backup.instance, joiner.instance};
}

SharedEntry EntryLog::Append(std::vector<Place> places, std::shared_ptr<void> body) {
  const SharedEntry& entry =
      entries_.emplace_back(std::make_shared<Entry>(Entry{std::move(body), std::move(places)}));
  for (Place& place : entry->places) {
    uint64_t& numbered = streams_[place.partition].numbered;
    if (place.number == 0) place.number = numbered + 1;
    numbered = place.number;
  }
  return entry;
}

SharedEntry EntryLog::NextFor(Instance follower) const {
  const auto lacks = [&](const Place& place) {
    return std::ranges::any_of(streams_[place.partition].followers, [&](const Follower& one) {
      return one.instance == follower && one.accepted < place.number;
    });
  };
  for (const SharedEntry& entry : entries_) {
    if (std::ranges::any_of(entry->places, lacks)) return entry;
  }
  return nullptr;
}

void EntryLog::NoteAccepted(const Entry& entry, const Acceptance& acceptance) {
  for (const Place& place : entry.places) {
    if (!std::ranges::binary_search(acceptance.partitions, place.partition)) continue;
    for (Follower& follower : streams_[place.partition].followers) {
      if (follower.instance == acceptance.instance && acceptance.version >= follower.since)
        follower.accepted = std::max(follower.accepted, place.number);
    }
  }
}

bool EntryLog::MayApply(const Place& place) const {
  const Stream& stream = streams_[place.partition];
  if (stream.is_paused || stream.is_busy || stream.applied + 1 != place.number) return false;
  return std::ranges::all_of(stream.followers, [&](const Follower& follower) {
    return follower.instance == 0 || follower.accepted >= place.number ||
           !Keeps(Safeguard::kWaitForBackup);
  });
}

SharedEntry EntryLog::NextToApply() const {
  for (const SharedEntry& entry : entries_) {
    if (!entry->is_applying &&
        std::ranges::all_of(entry->places, [&](const Place& place) { return MayApply(place); }))
      return entry;
  }
  return nullptr;
}

std::vector<uint32_t> EntryLog::BeginApply(Entry& entry) {
  std::vector<uint32_t> partitions(entry.places.size());
  std::ranges::transform(entry.places, partitions.begin(), &Place::partition);
  for (const uint32_t partition : partitions) Begin(partition);
  entry.is_applying = true;
  return partitions;
}

void EntryLog::EndApply(const SharedEntry& entry, std::span<const uint32_t> partitions) {
  for (const uint32_t partition : partitions) End(partition, applied(partition) + 1);
  std::erase(entries_, entry);
}

EntryLog::Order EntryLog::OrderOf(const Place& place) const {
  const Stream& stream = streams_[place.partition];
  if (stream.is_busy) return Order::kNotYet;
  if (!Keeps(Safeguard::kEpochAndOrder)) return Order::kNext;
  if (place.number <= stream.applied) return Order::kHad;
  return place.number == stream.applied + 1 ? Order::kNext : Order::kNotYet;
}

void EntryLog::End(uint32_t partition, uint64_t applied) {
  Stream& stream = streams_[partition];
  stream.is_busy = false;
  if (std::exchange(stream.was_restarted, false)) return;
  stream.applied = applied;
  stream.numbered = std::max(stream.numbered, applied);
}

}  // namespace embank::failover
