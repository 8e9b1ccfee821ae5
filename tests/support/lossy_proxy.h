#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <string>
#include <thread>

#include "tests/support/test_cluster.h"

namespace embank::test {

// A TCP proxy in front of a shard. It delivers every request, and loses some of the replies.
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

  int lost_replies() const { return lost_replies_; }
  int64_t request_bytes() const { return request_bytes_; }
  int64_t reply_bytes() const { return reply_bytes_; }

 private:
  void AcceptUntilStopped();
  void ForwardRequests(int client, int shard);
  void ForwardReplies(int shard, int client);

  const int shard_port_;
  const ReservedPort listener_;
  std::atomic<int> period_ = 0;
  std::atomic<Loss> loss_ = Loss::kReset;
  std::atomic<int> replies_ = 0;
  std::atomic<int> lost_replies_ = 0;
  std::atomic<int64_t> request_bytes_ = 0;
  std::atomic<int64_t> reply_bytes_ = 0;
  std::list<int> sockets_;
  std::list<std::thread> forwarders_;
  std::thread acceptor_;
};

// Shards that clients, and the shards themselves, reach only through a proxy each.
struct ProxiedCluster {
  explicit ProxiedCluster(int count);

  Client Connect(ClientOptions options = {}) const;
  void Lose(int period, LossyProxy::Loss loss);
  int lost_replies() const;

  TestCluster shards;
  std::list<LossyProxy> proxies;
};

}  // namespace embank::test
