#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <thread>

#include "common/base/descriptor.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "tests/support/test_cluster.h"

namespace embank::test {

// A TCP proxy in front of a shard. It loses some of the replies, or delays or resets connections.
class LossyProxy {
 public:
  enum class Loss {
    kReset,    // The connection closes in place of the reply.
    kSilence,  // It stays open, and nothing more comes back on it.
  };

  explicit LossyProxy(int shard_port);
  ~LossyProxy();

  std::string address() const { return listener_.address(); }

  // From now on, loses one reply in `period`. A period of 0 loses none.
  void Lose(int period, Loss loss);

  // These hit the connections that are open now, so a retry on a new one overtakes what is delayed.
  void DelayRequests(absl::Duration delay);
  void DelayReplies(absl::Duration delay);
  void ResetConnections();

  // From now on it acts like an HTTP/2 proxy, which passes on no connection that begins otherwise.
  void CarryOnlyHttp2(Loss others) { other_protocols_ = others; }

  int lost_replies() const { return lost_replies_; }
  int64_t request_bytes() const { return request_bytes_; }
  int64_t reply_bytes() const { return reply_bytes_; }

 private:
  struct Link {
    void Cut() const;

    Descriptor client;
    Descriptor shard;
    std::atomic<Deadline> requests_wait_until = Deadline();
    std::atomic<Deadline> replies_wait_until = Deadline();
    std::atomic<int> forwarding = 2;
    std::jthread requests;
    std::jthread replies;
  };

  void AcceptUntilStopped();
  void ForwardRequests(const Link& link);
  void ForwardReplies(const Link& link);

  const int shard_port_;
  const ReservedPort listener_;
  std::atomic<int> period_ = 0;
  std::atomic<Loss> loss_ = Loss::kReset;
  std::atomic<std::optional<Loss>> other_protocols_ = std::optional<Loss>();
  std::atomic<int> replies_ = 0;
  std::atomic<int> lost_replies_ = 0;
  std::atomic<int64_t> request_bytes_ = 0;
  std::atomic<int64_t> reply_bytes_ = 0;
  Mutex mutex_;
  std::list<Link> links_ ABSL_GUARDED_BY(mutex_);
  std::thread acceptor_;
};

// Shards that clients, and the shards themselves, reach only through a proxy each.
struct ProxiedCluster {
  explicit ProxiedCluster(int count);

  Client Connect(const ClientOptions& options = {}) const;
  void Lose(int period, LossyProxy::Loss loss);
  int lost_replies() const;

  TestCluster shards;
  std::list<LossyProxy> proxies;
};

}  // namespace embank::test
