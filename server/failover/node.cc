#include "server/failover/node.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "common/base/portable.h"
#include "server/failover/placement.h"

namespace embank::failover {
namespace {

// Whether clients would see a difference.
bool LayoutsDiffer(const Roster& a, const Roster& b) {
  const auto members = [](const Roster& roster) {
    std::vector<Instance> all;
    for (const Seat& seat : roster.seats) {
      if (seat.instance != 0) all.push_back(seat.instance);
    }
    return all;
  };
  return a.coordinator != b.coordinator || members(a) != members(b) ||
         !std::ranges::equal(a.partitions, b.partitions, {}, &Copies::primary, &Copies::primary);
}

}  // namespace

Node::Node(Options options, Time now)
    : options_(std::move(options)), watch_(options_.instance, options_.lease, now) {}

void Node::Load(const SavedCopies& saved, Time now) {
  Adopt(saved.roster, now);
  copies_.Load(saved);
}

void Node::Consider(const SharedRoster& roster, Time now) {
  if (!roster_ || (roster->cluster == roster_->cluster && roster->version > roster_->version))
    Adopt(roster, now);
}

void Node::Adopt(SharedRoster roster, Time now) {
  roster_ = std::move(roster);
  watch_.Follow(roster_, now);
  copies_.Follow(roster_);
}

std::vector<Sight> Node::Sights(Time now) {
  own_ = OwnBeat(now);
  return watch_.Sights(own_, now);
}

bool Node::HasLostAPartition(Time now) const {
  if (!roster_) return false;
  const std::vector<Sight> sights = watch_.Sights(own_, now);
  const auto is_gone = [&](Instance one) {
    return one == 0 || sights[*roster_->SeatOf(one)].is_gone;
  };
  const auto is_lost = [&](const Copies& one) {
    return is_gone(one.primary) && is_gone(one.backup);
  };
  return std::ranges::any_of(roster_->partitions, is_lost);
}

Node::Standing Node::StandingAt(Time now) const {
  if (is_member()) return Standing::kMember;
  if (!roster_) return store_state_ == StoreState::kUp ? Standing::kNoCluster : Standing::kUnknown;
  if (HasLostAPartition(now)) return Standing::kLost;
  bool has_tried_all = true;
  for (const Sight& sight : watch_.Sights(own_, now)) {
    if (sight.beat != nullptr && sight.beat->instance == options_.instance)
      return sight.is_gone ? Standing::kReplacing : Standing::kAwaited;
    has_tried_all = has_tried_all && (sight.beat != nullptr || sight.silence >= options_.lease / 2);
  }
  // Its name may not resolve yet.
  const auto is_its = [&](const Seat& seat) {
    return seat.address == options_.address && !seat.leaving;
  };
  return has_tried_all && std::ranges::none_of(roster_->seats, is_its) ? Standing::kOutside
                                                                       : Standing::kReplacing;
}

std::vector<std::string> Node::Addresses() const {
  std::vector<std::string> addresses;
  for (size_t seat = 0; roster_ && seat < roster_->seats.size(); ++seat) {
    if (roster_->seats[seat].instance != options_.instance)
      addresses.push_back(roster_->seats[seat].address);
  }
  return addresses;
}

// The coordinator tells everyone of a new roster, and everyone tells it how things stand.
uint64_t Node::NewsFor(const std::string& address, Time now) const {
  if (!roster_) return 0;
  if (roster_->coordinator == options_.instance) return roster_->version;
  if (roster_->seats[*roster_->SeatOf(roster_->coordinator)].address != address)
    return roster_->term;
  uint64_t news = SplitMix64(roster_->term << 3 | (health_.stopping ? 4 : 0) |
                             (health_.failed ? 2 : 0) | (copies_.is_blank() ? 1 : 0));
  for (const Result& result : copies_.Results(now))
    news = SplitMix64(news ^ result.change << 16 ^ result.partition);
  return news;
}

Beat Node::OwnBeat(Time now) const {
  return {.instance = options_.instance,
          .cluster = roster_ ? roster_->cluster : 0,
          .version = roster_ ? roster_->version : 0,
          .lease = options_.lease,
          .zone = options_.zone,
          .health = health_,
          .blank = copies_.is_blank(),
          .results = copies_.Results(now),
          .unreachable = watch_.Silent()};
}

Beat Node::BeatFor(const std::string& address, Time now) const {
  Beat beat = OwnBeat(now);
  if (watch_.IsBehind(address)) beat.roster = roster_;
  return beat;
}

Beat Node::Answer(const Beat& beat, Time now) {
  if (beat.roster) Consider(beat.roster, now);
  watch_.Grant(beat.instance, now);
  Beat answer = OwnBeat(now);
  if (beat.cluster != 0 && beat.cluster != answer.cluster) return answer;
  watch_.NoteBeat(beat);
  if (beat.version < answer.version) answer.roster = roster_;
  return answer;
}

void Node::NoteAnswer(const std::string& address, Time asked, const Beat& answer, Time now) {
  if (!roster_ || (answer.cluster != 0 && answer.cluster != roster_->cluster)) return;
  if (answer.roster) Consider(answer.roster, now);
  watch_.NoteAnswer(address, asked, answer, now);
}

// The members after a silent coordinator wait a little longer each, so that mostly one tries.
bool Node::MayCoordinate(const std::vector<Sight>& sights, Time now) const {
  if (!is_member() || health_.failed || !watch_.HearsMajority(now)) return false;
  if (roster_->coordinator == options_.instance) return true;
  const size_t seat = *roster_->SeatOf(roster_->coordinator);
  const size_t after = (*roster_->SeatOf(options_.instance) + sights.size() - seat) % sights.size();
  const Time patience = options_.lease + options_.lease / 10 * std::min<int64_t>(after, 4);
  const Sight& sight = sights[seat];
  return sight.is_down && (sight.silence < options_.lease || sight.silence >= patience);
}

// A shard that stops gives its copies up to those that have just answered. After this wait, their
// answers are from after it began, so they have neither been killed nor been stopped with it.
void Node::WaitIfAnotherStops(const std::vector<Sight>& sights, Time now) {
  std::vector<Instance> stopping;
  for (const Sight& sight : sights) {
    if (!IsStopping(sight)) continue;
    stopping.push_back(sight.beat->instance);
    if (std::ranges::count(stopping_, stopping.back()) == 0)
      next_change_ = now + options_.lease / 2;
  }
  stopping_ = std::move(stopping);
}

SharedRoster Node::Plan(Time now) {
  if (proposal_ && roster_ && proposal_->is_over(*roster_)) proposal_.reset();
  if (!roster_ && !proposal_) return nullptr;
  const std::vector<Sight> sights = Sights(now);
  WaitIfAnotherStops(sights, now);
  if (now < next_change_) return nullptr;
  const bool coordinates = MayCoordinate(sights, now);
  const bool may_edit = proposal_ && (coordinates || !proposal_->needs_coordinator);
  if (!coordinates && !may_edit) return nullptr;

  const Roster old = roster_ ? *roster_ : Roster();
  const auto next = std::make_shared<Roster>(old);
  ++next->version;
  if (coordinates) {
    if (next->coordinator != options_.instance) next->SetCoordinator(options_.instance);
    std::vector<Pair> avoided;
    MendCopies(*next, sights, avoided);
    for (const Pair& pair : avoided) avoided_.emplace_back(pair, now + options_.lease);
    std::erase_if(avoided_, [&](const auto& one) { return one.second < now; });
    for (const auto& [pair, until] : avoided_) avoided.push_back(pair);
    if (!proposal_ && !next->holds_still) Arrange(*next, sights, avoided);
    MendSeats(*next, sights);
  }
  const bool is_edited = may_edit && proposal_->edit(*next);
  if (!is_edited && next->partitions == old.partitions && next->seats == old.seats &&
      next->coordinator == old.coordinator && next->lacks_room == old.lacks_room)
    return nullptr;
  if (LayoutsDiffer(old, *next)) ++next->layout_version;
  return next;
}

std::optional<StoreCall> Node::NextStoreCall(Time now) {
  StoreCall call{roster_ ? roster_->cluster : 0, roster_ ? roster_->version : 0};
  if (now >= next_change_) call.next = Plan(now);
  const bool is_idle = store_state_ == StoreState::kUp && is_member() && !watch_.MissesAnyone();
  if (!std::exchange(is_store_call_due_, false) && !call.next &&
      last_store_call_ > now - (is_idle ? options_.lease : options_.lease / 8))
    return std::nullopt;
  last_store_call_ = now;
  return call;
}

void Node::EndStoreCall(const StoreCall& call, const std::optional<StoreAnswer>& answer, Time now) {
  if (answer) watch_.NoteStoreAnswer(last_store_call_);
  store_state_ = answer ? StoreState::kUp : StoreState::kDown;
  if (answer && answer->matched) {
    if (call.next) Consider(call.next, now);
  } else if (answer) {
    const SharedRoster& found = answer->found;
    const bool is_ours = found && (!roster_ || found->cluster == roster_->cluster);
    if (is_ours && found->version > call.version) {
      Consider(found, now);
    } else if (!is_ours && !is_member()) {
      Adopt(found, now);
    } else {
      store_state_ = StoreState::kBehind;
    }
  }
  if (store_state_ != StoreState::kUp)
    next_change_ = std::max(next_change_, now + options_.lease / 16);
}

}  // namespace embank::failover
