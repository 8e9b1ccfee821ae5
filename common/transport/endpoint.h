#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "common/net/shm_transport.h"

namespace grpc {
class Channel;
}

namespace embank::wire {

// The way to one shard. It connects when first used. Thread-safe.
class Endpoint {
 public:
  // `address` has passed ValidateShardAddress.
  Endpoint(std::string address, SharedSecurity security)
      : address_(std::move(address)), security_(std::move(security)) {}

  const std::string& address() const { return address_; }
  const SharedSecurity& security() const { return security_; }

  std::shared_ptr<grpc::Channel> channel();

  // Makes the next call resolve the name and connect anew, unless `suspect` is already replaced.
  // That escapes both a connection that died silently and gRPC's own long reconnection backoff.
  void Distrust(const std::shared_ptr<grpc::Channel>& suspect);

  // Lets LeaseChannel look for the shard with this instance on this host. Call it before the
  // endpoint is shared among threads; later calls do nothing.
  void TrySharedMemory(uint64_t instance);

  // Null if the call must go over gRPC.
  std::shared_ptr<LocalChannel> LeaseChannel() const { return local_ ? local_->Lease() : nullptr; }

 private:
  const std::string address_;
  const SharedSecurity security_;
  std::shared_ptr<LocalChannels> local_;
  std::mutex mutex_;  // Guards channel_.
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace embank::wire
