#include "common/transport/endpoint.h"

#include <embank/limits.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "common/base/address.h"
#include "common/net/grpc_types.h"

namespace embank::wire {

std::shared_ptr<grpc::Channel> Endpoint::channel() {
  std::lock_guard lock(mutex_);
  if (channel_) return channel_;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(2 * kMaxRequestBytes);  // The most rows, and a header.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kHttp2FrameBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A new channel is a new connection.
  const auto credentials = security_->trusted_pem.empty()
                               ? grpc::InsecureChannelCredentials()
                               : grpc::SslCredentials({security_->trusted_pem, "", ""});
  // The scheme keeps a host called "unix" or "xds" from being read as one.
  channel_ = grpc::CreateCustomChannel("dns:///" + address_, credentials, arguments);
  return channel_;
}

void Endpoint::Distrust(const std::shared_ptr<grpc::Channel>& suspect) {
  std::lock_guard lock(mutex_);
  if (channel_ == suspect) channel_.reset();
}

void Endpoint::TrySharedMemory(uint64_t instance) {
  if (local_) return;
  local_ = std::make_shared<LocalChannels>(shm::SocketName(instance, ParseHostPort(address_)->port),
                                           security_);
}

}  // namespace embank::wire
