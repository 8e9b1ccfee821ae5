#include "tests/support/lossy_proxy.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>
#include <vector>

#include "common/net/tcp_protocol.h"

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
  ResetConnections();
}

void LossyProxy::Link::Cut() const {
  shutdown(client.get(), SHUT_RDWR);
  shutdown(shard.get(), SHUT_RDWR);
}

void LossyProxy::Lose(int period, Loss loss) {
  loss_ = loss;
  period_ = period;
}

void LossyProxy::DelayRequests(absl::Duration delay) {
  MutexLock lock(mutex_);
  for (Link& link : links_) link.requests_wait_until = After(delay);
}

void LossyProxy::DelayReplies(absl::Duration delay) {
  MutexLock lock(mutex_);
  for (Link& link : links_) link.replies_wait_until = After(delay);
}

void LossyProxy::ResetConnections() {
  MutexLock lock(mutex_);
  for (const Link& link : links_) link.Cut();
}

void LossyProxy::AcceptUntilStopped() {
  while (Descriptor client{accept4(listener_.socket(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    Descriptor shard(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    for (int socket : {client.get(), shard.get()})
      setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    const sockaddr_in address{AF_INET, htons(shard_port_), {htonl(INADDR_LOOPBACK)}, {}};
    if (connect(shard.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
      continue;

    MutexLock lock(mutex_);
    links_.remove_if([](const Link& link) { return link.forwarding == 0; });
    Link& link = links_.emplace_back();
    link.client = std::move(client);
    link.shard = std::move(shard);
    link.requests = std::jthread([this, &link] {
      ForwardRequests(link);
      --link.forwarding;
    });
    link.replies = std::jthread([this, &link] {
      ForwardReplies(link);
      --link.forwarding;
    });
  }
}

void LossyProxy::ForwardRequests(const Link& link) {
  std::array<uint8_t, 1 << 16> data{};
  bool is_first = true;
  for (ssize_t size = 0; (size = recv(link.client.get(), data.data(), data.size(), 0)) > 0;) {
    if (const std::optional<Loss> loss = other_protocols_; loss && is_first && data[0] != 'P') {
      if (loss == Loss::kSilence) continue;
      return link.Cut();
    }
    is_first = false;
    request_bytes_ += size;
    std::this_thread::sleep_until(link.requests_wait_until.load());
    if (!SendAll(link.shard.get(), data.data(), size)) break;
  }
  shutdown(link.shard.get(), SHUT_RDWR);
}

// Goes by the frames of HTTP/2, or of embank's TCP protocol. Any of the second kind, and one of
// type DATA of the first, means that the shard has done what was asked.
void LossyProxy::ForwardReplies(const Link& link) {
  const int shard = link.shard.get();
  const int client = link.client.get();
  constexpr uint8_t kData = 0;
  std::vector<uint8_t> frame(wire::tcp::kPlainGreeting.size());
  const bool is_http2 = recv(shard, frame.data(), 1, MSG_PEEK) != 1 || frame[0] != 'E';
  const bool greeted = is_http2 || (ReceiveAll(shard, frame.data(), frame.size()) &&
                                    SendAll(client, frame.data(), frame.size()));
  const size_t head = is_http2 ? 9 : sizeof(wire::tcp::ReplyHead);
  while (greeted && ReceiveAll(shard, frame.data(), head)) {
    const size_t size = is_http2 ? frame[0] << 16 | frame[1] << 8 | frame[2]
                                 : frame[3] << 24 | frame[2] << 16 | frame[1] << 8 | frame[0];
    frame.resize(head + size);
    if (!ReceiveAll(shard, frame.data() + head, size)) break;
    if (const int period = period_;
        (!is_http2 || frame[3] == kData) && period > 0 && ++replies_ % period == 0) {
      ++lost_replies_;
      if (loss_ == Loss::kSilence) return;
      break;
    }
    reply_bytes_ += std::ssize(frame);
    std::this_thread::sleep_until(link.replies_wait_until.load());
    if (!SendAll(client, frame.data(), frame.size())) break;
  }
  shutdown(client, SHUT_RDWR);
}

ProxiedCluster::ProxiedCluster(int count) : shards(count) {
  for (int i = 0; i < count; ++i) proxies.emplace_back(shards[i].port());
}

Client ProxiedCluster::Connect(const ClientOptions& options) const {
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
