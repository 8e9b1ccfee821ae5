#include "common/transport/endpoint.h"

namespace embank::wire {

void Endpoint::Recognize(uint64_t instance) {
  MutexLock lock(mutex_);
  if (instance_ == instance) return;
  shortcut_ = network_->DialShortcut(address_, instance);
  instance_ = instance;
}

std::shared_ptr<Transport> Endpoint::shortcut() const {
  MutexLock lock(mutex_);
  return shortcut_;
}

std::shared_ptr<Channel> Endpoint::OpenShortcut() const {
  const std::shared_ptr<Transport> transport = shortcut();
  return transport ? transport->Open() : nullptr;
}

const char* Endpoint::FastestTransport() const {
  const std::shared_ptr<Transport> transport = shortcut();
  return transport && transport->Open() ? transport->name() : general_->name();
}

}  // namespace embank::wire
