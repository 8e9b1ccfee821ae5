#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "common/threads/mutex.h"
#include "common/transport/call.h"
#include "server/replication/shared_node.h"

namespace embank {

// What an entry is on its primary.
struct EntryBody {
  wire::Message message;
  // Its first sending may take this shortcut, to the shard that it was written for.
  std::shared_ptr<wire::Channel> shortcut = {};
  failover::Instance written_for = 0;
  std::shared_ptr<void> write = {};  // Null after a restart.
};

// Carries a node's beats and entries to the other seats, on two threads for each. Thread-safe.
class Links {
 public:
  // `on_accepted` runs after a follower has answered. It is told whether more waits to be sent.
  Links(SharedNode& node, wire::SharedNetwork network, std::function<void(bool)> on_accepted)
      : node_(node), network_(std::move(network)), on_accepted_(std::move(on_accepted)) {}

  // Gives each seat of the node's roster a link, and ends the others. One thread at a time calls
  // it.
  void Follow();
  void Clear();  // The node has halted.

  // Null unless entries for that seat may go through shared memory.
  std::shared_ptr<const wire::Endpoint> Nearby(const failover::Seat& seat);

  // Whether the shard there has last said that it is over its memory limit.
  bool IsFull(const std::string& address);

 private:
  struct Link {
    std::shared_ptr<wire::Endpoint> endpoint;
    std::atomic<bool> is_full = false;
    std::atomic<bool> has_ended = false;
    std::jthread beats;
    std::jthread entries;
  };

  bool HasEnded(const Link& link) const { return link.has_ended || node_.is_halted(); }
  void Run(Link& link, void (Links::*send)(Link&));
  void SendBeats(Link& link);
  void SendEntries(Link& link);
  absl::StatusOr<failover::Acceptance> Send(Link& link, failover::Instance to,
                                            const failover::SharedEntry& entry, wire::Call call);

  SharedNode& node_;
  const wire::SharedNetwork network_;
  const std::function<void(bool)> on_accepted_;

  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Link>> links_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank
