#include "server/rpc/admission.h"

#include <algorithm>

namespace embank {

Admission::Admission(Options options, AdmissionCounts& counts)
    : patience_(options.patience),
      counts_(counts),
      quotas_{Quota{.bytes = options.bytes, .most_waiting = 128, .most_doublings = 5},
              Quota{.bytes = options.bytes / 2, .most_waiting = 64, .most_doublings = 3},
              Quota{.bytes = 0, .most_waiting = 16, .most_doublings = 0},
              Quota{.bytes = options.bytes / 2, .most_waiting = 128, .most_doublings = 5}},
      watcher_([this] { WatchUntilStopped(); }) {}

Admission::~Admission() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
  }
  changed_.NotifyAll();
  watcher_.join();
}

void Admission::Request(Call& call, Caller caller, int64_t bytes) {
  MutexLock lock(mutex_);
  call.caller_ = caller;
  call.bytes_ = bytes;
  Quota& quota = QuotaOf(call);
  call.place_ = quota.waiting.insert(caller == Caller::kProven || caller == Caller::kFellow
                                         ? quota.waiting.end()
                                         : quota.waiting.begin(),
                                     &call);
  call.state_ = Call::State::kWaiting;
  ++counts_.waiting;
  AdmitWhatFits(quota);
  if (quota.waiting.size() > quota.most_waiting) {
    Call& last = *quota.waiting.back();
    StopWaiting(last);
    ++counts_.shed_as_busy;
    last.Shed();
  }
  if (!quota.waiting.empty()) changed_.NotifyAll();
}

bool Admission::Withdraw(Call& call) {
  MutexLock lock(mutex_);
  if (call.state_ != Call::State::kWaiting) return false;
  StopWaiting(call);
  AdmitWhatFits(QuotaOf(call));
  return true;
}

void Admission::BeginWork(Call& call) {
  MutexLock lock(mutex_);
  call.transfer_began_ = Deadline::max();
}

void Admission::BeginReply(Call& call, int64_t bytes) {
  MutexLock lock(mutex_);
  if (call.state_ != Call::State::kHolding) return;
  Charge(QuotaOf(call), bytes - call.bytes_);
  call.bytes_ = bytes;
  call.transfer_began_ = Clock::now();
  AdmitWhatFits(QuotaOf(call));
}

void Admission::Release(Call& call) {
  MutexLock lock(mutex_);
  if (call.state_ != Call::State::kHolding) return;
  Quota& quota = QuotaOf(call);
  Charge(quota, -call.bytes_);
  quota.holding.erase(call.place_);
  call.state_ = Call::State::kOutside;
  AdmitWhatFits(quota);
  if (quota.holding.empty()) quota.doublings = 0;
}

void Admission::Charge(Quota& quota, int64_t bytes) {
  quota.used += bytes;
  counts_.in_flight_bytes += bytes;
}

void Admission::StopWaiting(Call& call) {
  QuotaOf(call).waiting.erase(call.place_);
  call.state_ = Call::State::kOutside;
  --counts_.waiting;
}

void Admission::AdmitWhatFits(Quota& quota) {
  while (!quota.waiting.empty() &&
         (quota.holding.empty() || quota.used + quota.waiting.front()->bytes_ <= quota.bytes)) {
    Call& call = *quota.waiting.front();
    quota.holding.splice(quota.holding.end(), quota.waiting, call.place_);
    --counts_.waiting;
    Charge(quota, call.bytes_);
    call.state_ = Call::State::kHolding;
    call.transfer_began_ = Clock::now();
    call.Admit();
  }
}

// Patience grows, so that calls on a link that is only slow do not evict each other for ever.
void Admission::EvictSlowCalls(Quota& quota) {
  if (quota.waiting.empty()) return;
  const Deadline too_early =
      Clock::now() - absl::ToChronoNanoseconds(patience_) * (1 << quota.doublings);
  bool any = false;
  for (Call* call : quota.holding) {
    if (call->transfer_began_ > too_early) continue;
    call->transfer_began_ = Deadline::max();
    ++counts_.shed_as_slow;
    call->Evict();
    any = true;
  }
  if (any) quota.doublings = std::min(quota.doublings + 1, quota.most_doublings);
}

void Admission::WatchUntilStopped() {
  MutexLock lock(mutex_);
  while (true) {
    while (!stopping_ && counts_.waiting == 0) changed_.Wait(mutex_);
    const Deadline next_look = After(patience_ / 8);
    while (!stopping_ && changed_.WaitUntil(mutex_, next_look)) {
    }
    if (stopping_) return;
    for (Quota& quota : quotas_) EvictSlowCalls(quota);
  }
}

}  // namespace embank
