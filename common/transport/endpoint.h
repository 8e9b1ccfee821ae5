#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "common/threads/mutex.h"
#include "common/transport/transport.h"

namespace embank::wire {

// The ways to one shard. Thread-safe.
class Endpoint {
 public:
  // `address` has passed ValidateShardAddress.
  Endpoint(std::string address, SharedNetwork network)
      : address_(std::move(address)),
        network_(std::move(network)),
        general_(network_->Dial(address_)) {}

  const std::string& address() const { return address_; }
  const SharedNetwork& network() const { return network_; }

  // Says which shard is at the address, which is what a shortcut needs to find it.
  void Recognize(uint64_t instance);

  std::shared_ptr<Channel> Open() const { return general_->Open(); }
  std::shared_ptr<Channel> OpenShortcut() const;  // Null if there is none now.

  // The name of the transport that rows would take now.
  const char* FastestTransport() const;

 private:
  std::shared_ptr<Transport> shortcut() const;

  const std::string address_;
  const SharedNetwork network_;
  const std::shared_ptr<Transport> general_;

  mutable Mutex mutex_;
  uint64_t instance_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<Transport> shortcut_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank::wire
