// Whole shards and real clients in one process, joined by a transport that a test controls.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <embank/client.h>

#include "common/threads/mutex.h"
#include "common/transport/transport.h"
#include "server/rpc/dispatcher.h"

namespace embank::test {

// What becomes of one attempt.
enum class Fate {
  kAnswered,
  kRefused,      // The connection fails before the shard has the request.
  kBroken,       // It fails after the shard has answered.
  kRequestLost,  // The caller hears nothing.
  kReplyLost,    // The same, although the shard has answered.
};

class FakeNetwork {
 public:
  struct Sent {
    std::string_view method;  // As in common/wire/methods.h.
    size_t shard;
    bool on_shortcut;
  };
  // It is asked about one attempt at a time.
  using Fates = std::function<Fate(const Sent&)>;

  explicit FakeNetwork(size_t shards, const Committer::Approver& approver = {});
  ~FakeNetwork();  // Its clients must be gone.

  static std::string AddressOf(size_t shard) { return "shard:" + std::to_string(shard + 1); }

  // A client of the first `shards` shards. Each shard has a shortcut.
  Client Connect(size_t shards, absl::Duration timeout = absl::Seconds(60));

  // Without any, every attempt is answered.
  void SetFates(Fates fates = nullptr);

 private:
  struct Host;
  class Dialer;
  class Link;

  // Nothing is sent once the network is closing.
  bool Send(const wire::Attempt& attempt, size_t shard, bool on_shortcut, wire::Inboxes& inboxes);

  const wire::SharedNetwork dialer_;
  std::vector<std::unique_ptr<Host>> hosts_;

  Mutex mutex_;
  Fates fates_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> deliveries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank::test
