#include "common/net/network.h"

#include <memory>
#include <string>
#include <utility>

#include "common/base/address.h"
#include "common/net/grpc_transport.h"
#include "common/net/shm_protocol.h"
#include "common/net/shm_transport.h"

namespace embank::wire {
namespace {

class RealNetwork : public Network {
 public:
  RealNetwork(SharedSecurity security, Shortcuts shortcuts)
      : security_(std::move(security)), shortcuts_(shortcuts) {}

  std::shared_ptr<Transport> Dial(const std::string& address) const override {
    return MakeGrpcTransport(address, security_);
  }

  std::shared_ptr<Transport> DialShortcut(const std::string& address,
                                          uint64_t instance) const override {
    if (shortcuts_ == Shortcuts::kNone) return nullptr;
    return MakeShmTransport(shm::SocketName(instance, ParseHostPort(address)->port), security_);
  }

 private:
  const SharedSecurity security_;
  const Shortcuts shortcuts_;
};

}  // namespace

SharedNetwork MakeNetwork(SharedSecurity security, Shortcuts shortcuts) {
  return std::make_shared<RealNetwork>(std::move(security), shortcuts);
}

}  // namespace embank::wire
