#include "server/rpc/admission.h"

#include <algorithm>

namespace embank {

Admission::Admission(Options options, AdmissionCounts& counts)
    : patience_(options.patience),
      counts_(counts),
      rooms_{Room{.bytes = options.bytes, .most_waiting = 128, .most_doublings = 5},
             Room{.bytes = options.bytes / 2, .most_waiting = 64, .most_doublings = 3},
             Room{.bytes = 0, .most_waiting = 16, .most_doublings = 0}},
      watcher_([this] { WatchUntilStopped(); }) {}

Admission::~Admission() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  watcher_.join();
}

void Admission::Request(Call& call, Caller caller, int64_t bytes) {
  std::lock_guard lock(mutex_);
  call.caller_ = caller;
  call.bytes_ = bytes;
  Room& room = RoomOf(call);
  call.place_ = room.waiting.insert(
      caller == Caller::kProven ? room.waiting.end() : room.waiting.begin(), &call);
  call.state_ = Call::State::kWaiting;
  ++counts_.waiting;
  AdmitWhatFits(room);
  if (room.waiting.size() > room.most_waiting) {
    Call& last = *room.waiting.back();
    StopWaiting(last);
    ++counts_.shed_as_busy;
    last.Shed();
  }
  if (!room.waiting.empty()) changed_.notify_all();
}

bool Admission::Withdraw(Call& call) {
  std::lock_guard lock(mutex_);
  if (call.state_ != Call::State::kWaiting) return false;
  StopWaiting(call);
  AdmitWhatFits(RoomOf(call));
  return true;
}

void Admission::BeginWork(Call& call) {
  std::lock_guard lock(mutex_);
  call.transfer_began_ = Deadline::max();
}

void Admission::BeginReply(Call& call, int64_t bytes) {
  std::lock_guard lock(mutex_);
  if (call.state_ != Call::State::kHolding) return;
  Charge(RoomOf(call), bytes - call.bytes_);
  call.bytes_ = bytes;
  call.transfer_began_ = Clock::now();
  AdmitWhatFits(RoomOf(call));
}

void Admission::Release(Call& call) {
  std::lock_guard lock(mutex_);
  if (call.state_ != Call::State::kHolding) return;
  Room& room = RoomOf(call);
  Charge(room, -call.bytes_);
  room.holding.erase(call.place_);
  call.state_ = Call::State::kOutside;
  AdmitWhatFits(room);
  if (room.holding.empty()) room.doublings = 0;
}

void Admission::Charge(Room& room, int64_t bytes) {
  room.used += bytes;
  counts_.in_flight_bytes += bytes;
}

void Admission::StopWaiting(Call& call) {
  RoomOf(call).waiting.erase(call.place_);
  call.state_ = Call::State::kOutside;
  --counts_.waiting;
}

void Admission::AdmitWhatFits(Room& room) {
  while (!room.waiting.empty() &&
         (room.holding.empty() || room.used + room.waiting.front()->bytes_ <= room.bytes)) {
    Call& call = *room.waiting.front();
    room.holding.splice(room.holding.end(), room.waiting, call.place_);
    --counts_.waiting;
    Charge(room, call.bytes_);
    call.state_ = Call::State::kHolding;
    call.transfer_began_ = Clock::now();
    call.Admit();
  }
}

// Patience grows, so that calls on a link that is only slow do not evict each other for ever.
void Admission::EvictSlowCalls(Room& room) {
  if (room.waiting.empty()) return;
  const Deadline too_early =
      Clock::now() - absl::ToChronoNanoseconds(patience_) * (1 << room.doublings);
  bool any = false;
  for (Call* call : room.holding) {
    if (call->transfer_began_ > too_early) continue;
    call->transfer_began_ = Deadline::max();
    ++counts_.shed_as_slow;
    call->Evict();
    any = true;
  }
  if (any) room.doublings = std::min(room.doublings + 1, room.most_doublings);
}

void Admission::WatchUntilStopped() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || counts_.waiting > 0; });
    if (changed_.wait_until(lock, After(patience_ / 8), [this] { return stopping_; })) return;
    for (Room& room : rooms_) EvictSlowCalls(room);
  }
}

}  // namespace embank
