#include "common/net/network.h"

#include <memory>
#include <string>
#include <utility>

#include "common/base/address.h"
#include "common/net/grpc_transport.h"
#include "common/net/shm_protocol.h"
#include "common/net/shm_transport.h"
#include "common/net/tcp_transport.h"

namespace embank::wire {
namespace {

class RealNetwork : public Network {
 public:
  RealNetwork(SharedSecurity security, Transports transports)
      : security_(std::move(security)), transports_(transports) {}

  std::shared_ptr<Transport> Dial(const std::string& address) const override {
    std::shared_ptr<Transport> grpc =
        transports_ == Transports::kTcp || transports_ == Transports::kWithoutGrpc
            ? nullptr
            : MakeGrpcTransport(address, security_);
    return transports_ == Transports::kGrpc ? grpc : MakeTcpTransport(address, security_, grpc);
  }

  std::shared_ptr<Transport> DialShortcut(const std::string& address,
                                          uint64_t instance) const override {
    if (transports_ != Transports::kFastest && transports_ != Transports::kWithoutGrpc)
      return nullptr;
    return MakeShmTransport(shm::SocketName(instance, ParseHostPort(address)->port), security_);
  }

 private:
  const SharedSecurity security_;
  const Transports transports_;
};

}  // namespace

SharedNetwork MakeNetwork(SharedSecurity security, Transports transports) {
  return std::make_shared<RealNetwork>(std::move(security), transports);
}

}  // namespace embank::wire
