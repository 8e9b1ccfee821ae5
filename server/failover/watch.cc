#include "server/failover/watch.h"

#include <algorithm>

#include "server/failover/safeguards.h"

namespace embank::failover {

void Watch::Follow(SharedRoster roster, Time now) {
  std::vector<Peer> old = std::exchange(peers_, {});
  roster_ = std::move(roster);
  if (!roster_) return;
  for (const Seat& seat : roster_->seats) {
    const auto known = std::ranges::find(old, seat.address, &Peer::address);
    const bool is_new =
        known == old.end() || (seat.instance != 0 && seat.instance != known->member &&
                               seat.instance != known->beat.instance);
    Peer& peer = peers_.emplace_back(is_new ? Peer{seat.address} : std::move(*known));
    if (std::exchange(peer.member, seat.instance) == seat.instance) continue;
    peer.since = now;
    peer.silence = {};
  }
}

// A shard that hears no majority may be the one that is cut off. Once it is back, the others get
// half a lease to answer.
void Watch::Tick(Time now) {
  const Time passed = std::min(now - std::exchange(last_tick_, now), lease_ / 8);
  const bool is_alone = !HearsMajority(now);
  for (Peer& peer : peers_) {
    if (peer.member == self_) continue;
    peer.silence += passed;
    if (is_alone) peer.silence = std::min(peer.silence, lease_ / 2);
  }
  std::erase_if(grants_, [&](const auto& grant) { return grant.second < now - lease_; });
}

void Watch::NoteAnswer(const std::string& address, Time asked, const Beat& answer, Time now) {
  const auto peer = std::ranges::find(peers_, address, &Peer::address);
  if (peer == peers_.end() || asked < peer->asked) return;
  const bool is_member = answer.instance == peer->member;
  if (!is_member && peer->member != 0 && asked < peer->since) return;  // From a predecessor.
  if (answer.instance != peer->beat.instance) peer->leased_until = Time::min();
  peer->beat = answer;
  peer->beat.roster = nullptr;
  peer->asked = asked;
  if (!is_member) return;
  peer->silence = std::min(peer->silence, now - asked);
  // The tenth allows for clocks that run at different speeds.
  if (answer.cluster == roster_->cluster && answer.version <= roster_->version)
    peer->leased_until = asked + std::min(lease_, answer.lease) * 9 / 10;
}

void Watch::NoteBeat(const Beat& beat) {
  for (Peer& peer : peers_) {
    if (peer.beat.instance != beat.instance || beat.version < peer.beat.version) continue;
    peer.beat = beat;
    peer.beat.roster = nullptr;
  }
}

std::vector<Sight> Watch::Sights(const Beat& own, Time now) const {
  std::vector<Sight> sights;
  sights.reserve(peers_.size());
  for (const Peer& peer : peers_) {
    if (peer.member == self_) {
      sights.push_back({.beat = &own, .is_fresh = true, .is_down = own.health.failed});
      continue;
    }
    Sight& sight = sights.emplace_back(Sight{.silence = peer.silence});
    if (peer.beat.instance != 0) sight.beat = &peer.beat;
    sight.is_gone = peer.member != 0 && sight.beat != nullptr && peer.beat.instance != peer.member;
    sight.is_down =
        peer.member != 0 && (sight.is_gone || peer.silence >= lease_ || peer.beat.health.failed);
    sight.is_fresh = HasJustAnswered(peer, now) && !sight.is_down;
  }
  return sights;
}

// Any answer from a member's address shows that the way there is open. Between two members the
// store has the third vote.
bool Watch::HearsMajority(Time now) const {
  size_t members = 0;
  size_t heard = 0;
  for (const Peer& peer : peers_) {
    if (peer.member == 0) continue;
    ++members;
    heard += peer.member == self_ || HasJustAnswered(peer, now) ? 1 : 0;
  }
  if (members == 2 && store_asked_ > now - lease_ / 2) ++heard;
  return 2 * heard > members || !Keeps(Safeguard::kMajority);
}

bool Watch::MissesAnyone() const {
  return std::ranges::any_of(peers_, [&](const Peer& peer) {
    return peer.member != 0 && peer.member != self_ && peer.silence > lease_ / 4;
  });
}

std::vector<Instance> Watch::Silent() const {
  std::vector<Instance> silent;
  for (const Peer& peer : peers_) {
    if (peer.member != 0 && peer.silence >= lease_) silent.push_back(peer.member);
  }
  return silent;
}

const Watch::Peer* Watch::PeerOf(Instance member) const {
  const auto peer = std::ranges::find(peers_, member, &Peer::member);
  return peer == peers_.end() || peer->beat.instance != member ? nullptr : &*peer;
}

bool Watch::IsBehind(const std::string& address) const {
  const auto peer = std::ranges::find(peers_, address, &Peer::address);
  return peer != peers_.end() && peer->beat.version < roster_->version;
}

Time Watch::LeaseFrom(Instance grantor) const {
  const Peer* const peer = PeerOf(grantor);
  return peer == nullptr ? Time::min() : peer->leased_until;
}

void Watch::Grant(Instance holder, Time now) {
  for (auto& [to, when] : grants_) {
    if (to != holder) continue;
    when = now;
    return;
  }
  grants_.emplace_back(holder, now);
}

Time Watch::EndOfGrantTo(Instance holder) const {
  for (const auto& [to, when] : grants_) {
    if (to == holder) return when + lease_;
  }
  return started_ + lease_;
}

}  // namespace embank::failover
