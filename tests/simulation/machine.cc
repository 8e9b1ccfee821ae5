#include "tests/simulation/machine.h"

#include <algorithm>
#include <utility>

namespace embank::failover::test {
namespace {

constexpr Time kPatience = kLease / 4;  // With a call.
constexpr Time kAStep = milliseconds(6);

}  // namespace

Machine::Machine(World& world, Machines& all, size_t partitions, std::string zone)
    : world_(world),
      all_(all),
      index_(all.size()),
      address_(std::to_string(index_)),
      zone_(std::move(zone)),
      rows_(partitions) {}

Time Machine::Now() const { return offset_ + world_.now() / 1000 * speed_; }

void Machine::Start() {
  ++process_;
  speed_ = 960 + static_cast<int64_t>(world_.Below(81));
  offset_ = world_.UpTo(100 * kLease);
  if (!saved_) {
    instance_ = 1 + world_.Below(UINT64_MAX);
    for (Rows& rows : rows_) rows.clear();
  }
  node_ = std::make_unique<Node>(Node::Options{instance_, zone_, kLease}, Now());
  if (saved_) node_->Load(*std::exchange(saved_, std::nullopt), Now());
  is_served_.assign(rows_.size(), false);
  links_.assign(all_.size(), {});
  store_attempt_ = ship_attempt_ = 0;
  has_duty_ = false;
  busy_ = 0;
  Later(world_.UpTo(kAStep), [this] { Tick(); });
}

void Machine::Kill() {
  ++process_;
  node_.reset();
  held_.clear();
  is_frozen_ = false;
}

void Machine::BeginStop() {
  Receive([this] { node_->set_health({.stopping = true}); });
}

void Machine::SaveAndStop() {
  if (!node_) return;
  if (busy_ > 0 || is_frozen_) return Later(milliseconds(1), [this] { SaveAndStop(); });
  if (node_->StandingAt(Now()) == Node::Standing::kMember) {
    saved_ = node_->copies().Save();
    std::vector<Rows> kept(rows_.size());
    for (const SavedCopies::Copy& copy : saved_->copies)
      kept[copy.partition] = rows_[copy.partition];
    rows_ = kept;
    for (const Entry& entry : saved_->entries)
      static_cast<Body*>(entry.body.get())->acknowledge = {};
  }
  Kill();
}

void Machine::Thaw() {
  is_frozen_ = false;
  // Its threads wake in any order.
  for (World::Event& event : std::exchange(held_, {})) Later(world_.UpTo(kAStep), std::move(event));
}

void Machine::Receive(World::Event event) {
  if (!node_) return;
  if (is_frozen_) return held_.push_back(std::move(event));
  event();
  if (node_) Work();
}

World::Event Machine::InThisProcess(World::Event event) {
  return [this, process = process_, event = std::move(event)] {
    if (process == process_) Receive(event);
  };
}

void Machine::Later(Time delay, World::Event event) {
  world_.After(delay, InThisProcess(std::move(event)));
}

Machine* Machine::At(const std::string& address) { return &all_[address[0] - '0']; }

Machine* Machine::Of(Instance member) {
  const std::optional<size_t> seat = node_->roster()->SeatOf(member);
  return seat ? At(node_->roster()->seats[*seat].address) : nullptr;
}

void Machine::Tick() {
  node_->Tick(Now());
  SendBeats();
  CallStore();
  Later(kLease / 10, [this] { Tick(); });
}

void Machine::Work() {
  DoDuty();
  if (!node_->copies().log().entries().empty()) {
    SendEntries();
    Apply();
  }
  FillJoiner();
}

void Machine::SendBeats() {
  for (const std::string& address : node_->Addresses()) {
    Machine& to = *At(address);
    Link& link = links_[to.index_];
    const uint64_t news = node_->NewsFor(address, Now());
    if (std::exchange(link.news, news) == news && Now() < link.next_beat) continue;
    link.next_beat = Now() + node_->beat_interval();
    const auto beat = std::make_shared<Beat>(node_->BeatFor(address, Now()));
    world_.Send(index_, to.index_, [this, &to, beat, asked = Now(), process = process_] {
      to.Receive([this, &to, beat, asked, process] {
        const auto answer = std::make_shared<Beat>(to.node_->Answer(*beat, to.Now()));
        if (!beat->results.empty()) to.CallStore();
        world_.Send(to.index_, index_, [this, &to, answer, asked, process] {
          if (process != process_) return;
          Receive([=, this, &to] { node_->NoteAnswer(to.address_, asked, *answer, Now()); });
        });
      });
    });
  }
}

void Machine::CallStore() {
  const std::optional<StoreCall> call =
      store_attempt_ == 0 ? node_->NextStoreCall(Now()) : std::nullopt;
  if (!call) return;
  const auto end = [this, call = *call, attempt = store_attempt_ = ++attempts_](
                       const std::optional<StoreAnswer>& answer) {
    if (store_attempt_ != attempt) return;
    store_attempt_ = 0;
    node_->EndStoreCall(call, answer, Now());
    if (call.next) SendBeats();
  };
  Later(kPatience, [end] { end(std::nullopt); });
  world_.Send(index_, world_.store(), [this, end, call = *call, process = process_] {
    if (!world_.is_store_up) return;
    const StoreAnswer answer = world_.Call(call);
    if (process == process_)
      world_.Send(world_.store(), index_, InThisProcess([end, answer] { end(answer); }));
  });
}

void Machine::DoDuty() {
  std::optional<Duty> duty = has_duty_ ? std::nullopt : node_->copies().BeginDuty(Now());
  if (!duty) return;
  has_duty_ = true;
  Later(world_.UpTo(world_.OneIn(20) ? kLease / 4 : kAStep), [this, duty = *std::move(duty)] {
    std::vector<uint32_t> served = duty.serve;
    if (world_.OneIn(4)) served.insert(served.end(), duty.swap.begin(), duty.swap.end());
    is_served_.assign(rows_.size(), false);
    for (const uint32_t partition : served) is_served_[partition] = true;
    for (const uint32_t partition : duty.discard) rows_[partition].clear();
    node_->copies().EndDuty(duty, served, true);
    has_duty_ = false;
    if (!duty.swap.empty()) SendBeats();
  });
}

const Rows* Machine::Read(uint32_t partition) {
  return is_served_[partition] && Now() < node_->copies().ReadableUntil() ? &rows_[partition]
                                                                          : nullptr;
}

void Machine::Write(uint32_t write, std::vector<uint32_t> partitions, World::Event acknowledge) {
  if (!std::ranges::all_of(partitions, [&](uint32_t one) { return Read(one) != nullptr; })) return;
  for (const SharedEntry& entry : node_->copies().log().entries()) {
    if (static_cast<Body*>(entry->body.get())->write == write) return;
  }
  std::erase_if(partitions,
                [&](uint32_t one) { return std::ranges::count(rows_[one], write) > 0; });
  if (partitions.empty()) return acknowledge();
  const auto body = std::make_shared<Body>(Body{write, std::move(acknowledge)});
  if (const SharedEntry entry = node_->copies().Append(partitions, body))
    body->places = entry->places;
}

void Machine::SendEntries() {
  for (const Seat& seat : node_->roster()->seats) {
    Machine& to = *At(seat.address);
    Link& link = links_[to.index_];
    if (seat.instance == 0 || link.attempt != 0) continue;
    const SharedEntry entry = node_->copies().log().NextFor(seat.instance);
    if (!entry) continue;
    const auto free_link = [&link, attempt = link.attempt = ++attempts_] {
      if (link.attempt == attempt) link.attempt = 0;
    };
    Later(kPatience, free_link);
    const auto answer = [this, &to, entry, free_link,
                         process = process_](const Acceptance& acceptance) {
      if (process != process_) return;
      world_.Send(to.index_, index_, InThisProcess([=, this] {
                    node_->copies().log().NoteAccepted(*entry, acceptance);
                    acceptance.partitions.empty() ? Later(kPatience / 8, free_link)
                                                  : Later(kAStep, free_link);
                  }));
    };
    world_.Send(index_, to.index_,
                [&to, body = std::static_pointer_cast<Body>(entry->body), answer] {
                  to.Receive([&to, body, answer] { to.Accept(body, answer); });
                });
  }
}

void Machine::Accept(const std::shared_ptr<Body>& body,
                     const std::function<void(const Acceptance&)>& answer) {
  ++busy_;
  Later(world_.UpTo(kAStep),
        [this, body, answer, accepting = node_->copies().BeginAccept(body->places)] {
          for (const Place& place : accepting.places) rows_[place.partition].push_back(body->write);
          node_->copies().EndAccept(accepting);
          --busy_;
          answer(accepting.answer);
        });
}

void Machine::Apply() {
  EntryLog& log = node_->copies().log();
  while (const SharedEntry entry = log.NextToApply()) {
    ++busy_;
    Later(world_.UpTo(kAStep), [this, entry, partitions = log.BeginApply(*entry)] {
      const Body& body = *static_cast<Body*>(entry->body.get());
      for (const uint32_t partition : partitions) rows_[partition].push_back(body.write);
      node_->copies().log().EndApply(entry, partitions);
      --busy_;
      if (entry->is_whole && body.acknowledge) body.acknowledge();
    });
  }
}

void Machine::FillJoiner() {
  if (ship_attempt_ != 0) return;
  if (const std::optional<Fill> fill = node_->copies().NextFill()) Ship(*fill, 1, std::nullopt, 0);
}

void Machine::EndFill(const Fill& fill, bool succeeded) {
  node_->copies().EndFill(fill, succeeded);
  ship_attempt_ = 0;
  SendBeats();
}

// The first shipment goes while the partition is written, and the second in the pause.
void Machine::Ship(const Fill& fill, uint64_t sequence, std::optional<uint64_t> last, int tries) {
  if (!node_->copies().IsListed(fill) || tries == 8) return EndFill(fill, false);
  const uint64_t attempt = ship_attempt_ = ++attempts_;
  if (sequence == 2 && !last) last = node_->copies().Pause(fill);
  if (sequence == 2 && !last)
    return Later(kAStep, [=, this] { Ship(fill, sequence, last, tries); });
  const auto end = [=, this](LocalCopies::Shipping result) {
    if (ship_attempt_ != attempt) return;
    if (result == LocalCopies::Shipping::kOver) return EndFill(fill, false);
    if (result != LocalCopies::Shipping::kNotYet)
      return last ? EndFill(fill, true) : Ship(fill, 2, std::nullopt, 0);
    ship_attempt_ = ++attempts_;
    Later(kPatience / 8, [=, this] { Ship(fill, sequence, last, tries + 1); });
  };
  Later(kPatience / 4, [end] { end(LocalCopies::Shipping::kNotYet); });
  Machine& to = *Of(fill.joiner);
  const auto answer = [this, &to, end, process = process_](LocalCopies::Shipping result) {
    if (process == process_) world_.Send(to.index_, index_, InThisProcess([=] { end(result); }));
  };
  world_.Send(index_, to.index_, [=, &to, rows = rows_[fill.partition]] {
    to.Receive([=, &to] { to.TakeShipment(fill, sequence, rows, last, answer); });
  });
}

void Machine::TakeShipment(const Fill& fill, uint64_t sequence, const Rows& rows,
                           std::optional<uint64_t> last,
                           const std::function<void(LocalCopies::Shipping)>& answer) {
  if (fill.joiner != instance_) return;
  const LocalCopies::Shipping verdict =
      node_->copies().BeginShipment(fill.partition, fill.change, sequence);
  if (verdict != LocalCopies::Shipping::kTake) return answer(verdict);
  ++busy_;
  Later(world_.UpTo(kAStep), [=, this] {
    Rows& own = rows_[fill.partition];
    Check(sequence > 1 || own.empty(), "a fill began on an old copy");
    own = rows;
    node_->copies().EndShipment(fill.partition, true, last);
    --busy_;
    answer(verdict);
  });
}

}  // namespace embank::failover::test
