#include "server/replication/links.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <embank/interrupt.h>
#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/model/outcome.h"
#include "common/threads/retry.h"
#include "common/wire/methods.h"
#include "server/replication/messages.h"

namespace embank {
namespace {

constexpr Pauses kAfterARefusedEntry = {absl::Milliseconds(1), absl::Milliseconds(100)};

failover::Instance MemberAt(const failover::SharedRoster& roster, const std::string& address) {
  if (!roster) return 0;
  const auto seat = std::ranges::find(roster->seats, address, &failover::Seat::address);
  return seat == roster->seats.end() ? 0 : seat->instance;
}

}  // namespace

void Links::Follow() {
  const std::vector<std::string> addresses = SharedNode::Access(node_)->Addresses();
  std::vector<std::shared_ptr<Link>> ended;
  MutexLock lock(mutex_);
  std::erase_if(links_, [&](const auto& entry) {
    if (std::ranges::count(addresses, entry.first) > 0) return false;
    ended.emplace_back(entry.second)->has_ended = true;
    return true;
  });
  for (const std::string& address : addresses) {
    if (links_.contains(address)) continue;
    const auto link = std::make_shared<Link>();
    link->endpoint = std::make_shared<wire::Endpoint>(address, network_);
    links_[address] = link;
    link->beats = std::jthread([this, &own = *link] { Run(own, &Links::SendBeats); });
    link->entries = std::jthread([this, &own = *link] { Run(own, &Links::SendEntries); });
  }
  lock.Unlock();
  if (ended.empty()) return;
  const SharedNode::Access node(node_);
  node.Wake(SharedNode::kBeats);
  node.Wake(SharedNode::kEntries);
}

void Links::Clear() {
  std::map<std::string, std::shared_ptr<Link>> ended;
  MutexLock lock(mutex_);
  ended.swap(links_);
}

std::shared_ptr<const wire::Endpoint> Links::Nearby(const failover::Seat& seat) {
  MutexLock lock(mutex_);
  const auto found = links_.find(seat.address);
  if (found == links_.end() || seat.zone != node_.shard().copy_state().zone()) return nullptr;
  found->second->endpoint->Recognize(seat.instance);
  return found->second->endpoint;
}

bool Links::IsFull(const std::string& address) {
  MutexLock lock(mutex_);
  const auto found = links_.find(address);
  return found != links_.end() && found->second->is_full;
}

void Links::Run(Link& link, void (Links::*send)(Link&)) {
  const InterruptScope scope([&] { return HasEnded(link); });
  while (!HasEnded(link)) {
    IgnoringExhaustion([&] { (this->*send)(link); });
  }
}

void Links::SendBeats(Link& link) {
  const std::string& address = link.endpoint->address();
  uint64_t news = 0;
  absl::Status problem;
  for (Deadline due = Clock::now(); !HasEnded(link);) {
    failover::Beat beat;
    const failover::Time asked = [&] {
      SharedNode::Access node(node_);
      while (!link.has_ended && node->NewsFor(address, BootTime()) == news &&
             node.Wait(SharedNode::kBeats, due)) {
      }
      news = node->NewsFor(address, BootTime());
      beat = node->BeatFor(address, BootTime());
      due = Clock::now() + node->beat_interval();
      return BootTime();
    }();
    wire::Call call{link.endpoint.get(), EncodeBeat(beat, node_.name())};
    wire::CallAll(wire::kBeat, {&call, 1}, {.timeout = node_.lease() / 2});
    const absl::StatusOr<failover::Beat> answer =
        call.reply.ok() ? DecodeBeat(*call.reply, node_.name()) : call.reply.status();
    if (!answer.ok() && !IsTransient(answer.status()) && answer.status() != problem &&
        !HasEnded(link))
      spdlog::warn("{}", std::string(answer.status().message()));
    problem = answer.status();
    if (!answer.ok()) continue;
    link.is_full = answer->health.full;
    const SharedNode::Access node(node_);
    node->NoteAnswer(address, asked, *answer, BootTime());
    if (call.attempts > 1) due = Clock::now();  // The lease counts from the first.
    if (!answer->results.empty() || answer->blank) node.Wake(SharedNode::kStore);
  }
}

absl::StatusOr<failover::Acceptance> Links::Send(Link& link, failover::Instance to,
                                                 const failover::SharedEntry& entry,
                                                 wire::Call call) {
  Deadline next_look = After(absl::Milliseconds(20));
  bool is_needless = false;
  const InterruptScope scope([&] {
    if (Clock::now() > next_look) {
      is_needless = SharedNode::Access(node_)->copies().log().NextFor(to) != entry;
      next_look = After(absl::Milliseconds(20));
    }
    return is_needless || HasEnded(link);
  });
  wire::CallAll(wire::kReplicate, {&call, 1}, {.timeout = absl::Minutes(1)});
  v1::Acceptance reply;
  EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
  link.is_full = reply.full();
  return failover::Acceptance{
      reply.instance(), reply.version(), {reply.partitions().begin(), reply.partitions().end()}};
}

void Links::SendEntries(Link& link) {
  for (std::optional<Retry> retry; !HasEnded(link);) {
    failover::SharedEntry entry;
    failover::Instance to = 0;
    wire::Call call{link.endpoint.get()};
    {
      SharedNode::Access node(node_);
      to = MemberAt(node->roster(), link.endpoint->address());
      if (to != 0) entry = node->copies().log().NextFor(to);
      if (!entry) {
        if (!link.has_ended) node.Wait(SharedNode::kEntries, After(kLongestWait));
        continue;
      }
      EntryBody& body = *static_cast<EntryBody*>(entry->body.get());
      call.request = body.message;
      if (body.written_for == to) call.shortcut = std::exchange(body.shortcut, nullptr);
    }
    const absl::StatusOr<failover::Acceptance> acceptance = Send(link, to, entry, std::move(call));
    failover::SharedEntry next;
    {
      const SharedNode::Access node(node_);
      if (acceptance.ok()) node->copies().log().NoteAccepted(*entry, *acceptance);
      next = node->copies().log().NextFor(to);
    }
    const bool is_refused = next == std::exchange(entry, nullptr);
    on_accepted_(next != nullptr);
    if (!is_refused) {
      retry.reset();
    } else {
      (retry ? *retry : retry.emplace(kAfterARefusedEntry, kLongestWait)).Pause();
    }
  }
}

}  // namespace embank
