#include "tests/support/lossy_proxy.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <vector>

namespace embank::test {
namespace {

bool ReceiveAll(int socket, uint8_t* data, size_t size) {
  return size == 0 || recv(socket, data, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

bool SendAll(int socket, const uint8_t* data, size_t size) {
  return send(socket, data, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size);
}

}  // namespace

LossyProxy::LossyProxy(int shard_port) : shard_port_(shard_port) {
  listen(listener_.socket(), 64);
  acceptor_ = std::thread([this] { AcceptUntilStopped(); });
}

LossyProxy::~LossyProxy() {
  shutdown(listener_.socket(), SHUT_RDWR);
  acceptor_.join();
  for (int socket : sockets_) shutdown(socket, SHUT_RDWR);
  for (std::thread& forwarder : forwarders_) forwarder.join();
  for (int socket : sockets_) close(socket);
}

void LossyProxy::Lose(int period, Loss loss) {
  loss_ = loss;
  period_ = period;
}

void LossyProxy::AcceptUntilStopped() {
  for (int client = 0;
       (client = accept4(listener_.socket(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    const int shard = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int on = 1;
    for (int socket : {client, shard}) {
      setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      sockets_.push_back(socket);
    }
    const sockaddr_in address{AF_INET, htons(shard_port_), {htonl(INADDR_LOOPBACK)}, {}};
    if (connect(shard, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
      shutdown(client, SHUT_RDWR);
      continue;
    }
    forwarders_.emplace_back([=, this] { ForwardRequests(client, shard); });
    forwarders_.emplace_back([=, this] { ForwardReplies(shard, client); });
  }
}

void LossyProxy::ForwardRequests(int client, int shard) {
  std::array<uint8_t, 1 << 16> data{};
  for (ssize_t size = 0; (size = recv(client, data.data(), data.size(), 0)) > 0;) {
    request_bytes_ += size;
    if (!SendAll(shard, data.data(), size)) break;
  }
  shutdown(shard, SHUT_RDWR);
}

// Goes by HTTP/2 frames. One of type DATA means that the shard has done what was asked.
void LossyProxy::ForwardReplies(int shard, int client) {
  constexpr size_t kFrameHeader = 9;
  constexpr uint8_t kData = 0;
  std::vector<uint8_t> frame(kFrameHeader);
  while (ReceiveAll(shard, frame.data(), kFrameHeader)) {
    const size_t size = frame[0] << 16 | frame[1] << 8 | frame[2];
    frame.resize(kFrameHeader + size);
    if (!ReceiveAll(shard, frame.data() + kFrameHeader, size)) break;
    if (const int period = period_; frame[3] == kData && period > 0 && ++replies_ % period == 0) {
      ++lost_replies_;
      if (loss_ == Loss::kSilence) return;
      break;
    }
    reply_bytes_ += std::ssize(frame);
    if (!SendAll(client, frame.data(), frame.size())) break;
  }
  shutdown(client, SHUT_RDWR);
}

ProxiedCluster::ProxiedCluster(int count) : shards(count) {
  for (int i = 0; i < count; ++i) proxies.emplace_back(shards[i].port());
}

Client ProxiedCluster::Connect(ClientOptions options) const {
  Words addresses;
  for (const LossyProxy& proxy : proxies) addresses.push_back(proxy.address());
  return Must(Client::Connect(addresses, options));
}

void ProxiedCluster::Lose(int period, LossyProxy::Loss loss) {
  for (LossyProxy& proxy : proxies) proxy.Lose(period, loss);
}

int ProxiedCluster::lost_replies() const {
  int lost = 0;
  for (const LossyProxy& proxy : proxies) lost += proxy.lost_replies();
  return lost;
}

}  // namespace embank::test
