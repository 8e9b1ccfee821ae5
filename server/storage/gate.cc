#include "server/storage/gate.h"

namespace embank {

Gate::Pass Gate::Enter() {
  MutexLock lock(mutex_);
  while (closed_) opened_.Wait(mutex_);
  ++passes_;
  return Pass(this);
}

void Gate::Leave::operator()(Gate* gate) const {
  MutexLock lock(gate->mutex_);
  if (--gate->passes_ == 0 && gate->closed_) gate->emptied_.NotifyOne();
}

Gate::Closed::Closed(Gate& gate) : gate_(gate) {
  MutexLock lock(gate_.mutex_);
  while (gate_.closed_) gate_.opened_.Wait(gate_.mutex_);
  gate_.closed_ = true;
  while (gate_.passes_ > 0) gate_.emptied_.Wait(gate_.mutex_);
}

Gate::Closed::~Closed() {
  MutexLock lock(gate_.mutex_);
  gate_.closed_ = false;
  gate_.opened_.NotifyAll();
}

}  // namespace embank
