// A shard's TCP ports.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include <absl/status/statusor.h>

#include "common/base/address.h"
#include "common/base/descriptor.h"

namespace embank {

struct ListenAddress {
  HostPort address;  // Its host is numeric.
  bool loopback = false;
};

// Picks the one address that a shard asked to listen on `wanted` binds, preferring IPv4.
absl::StatusOr<ListenAddress> ResolveListenAddress(const HostPort& wanted);

struct BoundSocket {
  Descriptor socket;
  int port = 0;
};

// `address` comes from ResolveListenAddress. Port 0 picks a free one.
absl::StatusOr<BoundSocket> ListenOn(const HostPort& address);

absl::Status CannotListen(const HostPort& address, const std::string& reason);

// Accepts the connections of gRPC and TCP. gRPC's own listener would give up for good when
// descriptors run out.
class Listener {
 public:
  ~Listener() { Stop(); }

  // `address` comes from ResolveListenAddress. Returns the port.
  absl::StatusOr<int> Bind(const HostPort& address);

  // `adopt` is given each new socket, to keep.
  void Start(std::function<void(int)> adopt);
  void Stop();

  int socket() const { return socket_.get(); }

 private:
  void AcceptUntilStopped(const std::function<void(int)>& adopt);

  Descriptor socket_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace embank
