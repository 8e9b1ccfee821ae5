#include "server/storage/gate.h"

namespace embank {

Gate::Pass Gate::Enter() {
  MutexLock lock(mutex_);
  while (closed_) opened_.Wait(mutex_);
  ++passes_;
  return {this, Leave{false}};
}

Gate::Pass Gate::EnterBy(Deadline deadline) {
  MutexLock lock(mutex_);
  while (closed_ && opened_.WaitUntil(mutex_, deadline)) {
  }
  if (closed_) return nullptr;
  ++passes_;
  return {this, Leave{false}};
}

Gate::Pass Gate::EnterForLong() {
  MutexLock lock(mutex_);
  while (closing_) opened_.Wait(mutex_);
  ++passes_;
  ++long_passes_;
  return {this, Leave{true}};
}

void Gate::Leave::operator()(Gate* gate) const {
  MutexLock lock(gate->mutex_);
  --gate->passes_;
  if (is_long) --gate->long_passes_;
  if (gate->closing_) gate->emptied_.NotifyOne();
}

Gate::Closed::Closed(Gate& gate) : gate_(gate) {
  MutexLock lock(gate_.mutex_);
  while (gate_.closing_) gate_.opened_.Wait(gate_.mutex_);
  gate_.closing_ = true;
  while (gate_.long_passes_ > 0) gate_.emptied_.Wait(gate_.mutex_);
  gate_.closed_ = true;
  while (gate_.passes_ > 0) gate_.emptied_.Wait(gate_.mutex_);
}

Gate::Closed::~Closed() {
  MutexLock lock(gate_.mutex_);
  gate_.closing_ = gate_.closed_ = false;
  gate_.opened_.NotifyAll();
}

}  // namespace embank
